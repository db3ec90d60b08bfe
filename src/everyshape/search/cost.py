"""An estimate of the work of one run at any sizes. Work is counted and not timed, so that a search repeats."""

import math
from collections.abc import Iterable

from everyshape.spec.expression import Sizes
from everyshape.spec.signature import Signature


class WorkEstimate:
    """Scales the work at the nearest of the `known` sizes by the size of the inputs. With none known it gives 0."""

    def __init__(self, signature: Signature, known: Iterable[tuple[Sizes, float]] = ()) -> None:
        self._signature, self._known = signature, list(known)

    def add(self, sizes: Sizes, work: float) -> None:
        self._known.append((sizes, work))

    def at(self, sizes: Sizes) -> float:
        if not self._known:
            return 0.0
        nearest, work = min(self._known, key=lambda known: log_distance(known[0], sizes))
        growth = (self._signature.bytes_at(sizes) + 1) / (self._signature.bytes_at(nearest) + 1)
        # A loop over one dim costs as much whatever the others are.
        steps = max(((size + 1) / (nearest[name] + 1) for name, size in sizes.items()), default=1)
        least = min(work for _, work in self._known)
        return max(least, work * (max(growth, steps) if steps > 2 else growth))


def log_distance(one: Sizes, other: Sizes) -> float:
    """How far apart two shapes are, in doublings."""
    return sum(abs(math.log2((size + 1) / (other[name] + 1))) for name, size in one.items())
