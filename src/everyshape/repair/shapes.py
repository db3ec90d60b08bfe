"""Shapes to export at."""

from collections.abc import Mapping, Sequence

from everyshape.search.probe import Shape
from everyshape.spec.domain import Domain
from everyshape.spec.signature import Signature

# How far from the example a size is looked for that coincides with nothing.
_STEPS_ASIDE = (0, 1, 2, 3)


def telling_shape(signature: Signature, points: Sequence[Mapping[str, int]]) -> Shape:
    """The point with the fewest sizes that are 0, 1 or each other's, on which an export specialises."""

    def rank(point: Mapping[str, int]) -> tuple[int, int]:
        sizes = [point[name] for name in signature.domain.dynamic]
        clashes = 2 * sum(size < 2 for size in sizes) + len(sizes) - len(set(sizes))
        return clashes, sum(abs(size - signature.example[name]) for name, size in point.items())

    best = min(points, key=rank)
    return tuple((name, best[name]) for name in signature.domain.ranges)


def shape_in(signature: Signature, part: Domain) -> Shape | None:
    """A telling shape in a part of the domain, or None where none is found."""
    wanted = [
        {
            name: max(size, 2) + aside * (place + 1)
            for place, (name, size) in enumerate(signature.example.items())
        }
        for aside in _STEPS_ASIDE
    ]
    points = [point for point in map(part.nearest, wanted) if point is not None]
    return telling_shape(signature, points) if points else None
