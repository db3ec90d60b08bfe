"""Choose each dim's range: from its declared bounds, the model's limits and thresholds, and what that would cost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from everyshape.evidence import Gap, Missing, Note
from everyshape.infer.draft import Draft
from everyshape.infer.layout import Layout
from everyshape.infer.oracle import Oracle
from everyshape.infer.roles import role_of
from everyshape.protocol.graph import Artifact
from everyshape.protocol.reference import Measure
from everyshape.spec.expression import Range

# In multiplications: the call at the highest corner, and the plain calls of one search.
_CORNER_WORK, _SEARCH_WORK = 2e10, 4e11
# The mean call of a search costs about this share of the way from the example's work to the corner's.
_MEAN_SHARE = 1 / 6
# However slow a model is, the corners and boundaries of a few dims take about this many.
_FEWEST_SHAPES = 24
# Where nothing says more. Most faults of shape show at small sizes, which are quick and shrink well.
_USUAL_BATCH, _USUAL_SIZE = 4, 64
# A limit or a branch is looked for up to the first, and a number in the model's code is passed up to the second.
_FARTHEST, _LARGEST_CONSTANT = 4200, 256
# A range goes this far past a threshold, and cost alone stretches one only up to the second.
_BEYOND, _LONGEST_BY_COST = 8, 1024
# A smaller limit is more likely a fault that happens to equal some weight's size than a table of positions.
_SHORTEST_TABLE = 32


@dataclass
class Ranges:
    """The range of each dim, the number of `shapes` that their cost allows, and what a user should know of them."""

    spans: dict[str, Range] = field(default_factory=dict)
    shapes: int | None = None
    told: list[Gap | Note] = field(default_factory=list)
    # For each dim whose highest size is the model's or the graph's own limit, which of the two showed that.
    limits: dict[str, Literal["experiment", "graph"]] = field(default_factory=dict)


class RangeFinder:
    """The ranges of one layout. `checked_graph` describes the reference where that is the very graph being checked."""

    def __init__(
        self,
        draft: Draft,
        layout: Layout,
        oracle: Oracle,
        constants: Sequence[int],
        checked_graph: Artifact | None,
    ) -> None:
        self._draft, self._layout, self._oracle = draft, layout, oracle
        self._constants, self._checked_graph = constants, checked_graph
        self._example = oracle.measure(layout.shapes({}))
        self._found = Ranges()

    def find(self, given: Mapping[str, Range], needed: Sequence[Mapping[str, int]]) -> Ranges:
        """`given` ranges are the user's, and stay. The others hold the sizes in `needed`."""
        layout, found = self._layout, self._found
        free = [dim for dim in layout.example if dim not in given]
        highs = {dim: self._highest(dim) for dim in free}
        while self._corner_work(highs) > _CORNER_WORK and (dim := self._next_to_lower(highs)):
            highs[dim] = self._on_grid(dim, max(self._least_high(dim), highs[dim] * 2 // 3))
        for dim in layout.example:
            sizes = [layout.example[dim], *(each[dim] for each in needed)]
            found.spans[dim] = given.get(dim) or (min(self._lowest(dim), *sizes), max(highs[dim], *sizes))
            declared = layout.declared[dim].high
            if (
                dim in free
                and declared
                and found.spans[dim][1] < declared
                and self._at(dim, self._next(dim, highs[dim]))
            ):
                low, high = found.spans[dim]
                text = (
                    f"{dim} is searched up to {high} of the {declared} declared, to fit the "
                    f"model's cost: --dim {dim}={low}..{declared} searches it all"
                )
                found.told.append(Gap(Missing.SOME_SIZES, text))
        if self._example:
            corner = self._corner_work({dim: high for dim, (_, high) in found.spans.items()})
            mean = self._example.work + _MEAN_SHARE * (min(corner, 1e15) - self._example.work)
            found.shapes = max(_FEWEST_SHAPES, int(_SEARCH_WORK / max(mean, 1)))
        return found

    def _at(self, dim: str, size: int) -> Measure | None:
        return self._oracle.measure(self._layout.shapes({dim: size}))

    def _on_grid(self, dim: str, size: int) -> int:
        """The nearest size that is not higher, of those that the dim takes."""
        return size - (size - self._layout.example[dim]) % self._layout.steps.get(dim, 1)

    def _next(self, dim: str, size: int) -> int:
        return size + self._layout.steps.get(dim, 1)

    def _edge(self, dim: str, good: int, bad: int, path: int | None = None) -> int:
        """The size nearest to `bad` that is taken, and that takes this path where one is given."""
        while (middle := self._on_grid(dim, (good + bad) // 2)) not in (good, bad) and min(
            good, bad
        ) < middle:
            measure = self._at(dim, middle)
            good, bad = (middle, bad) if measure and path in (None, measure.path) else (good, middle)
        return good

    def _lowest(self, dim: str) -> int:
        layout = self._layout
        example, step = layout.example[dim], layout.steps.get(dim, 1)
        is_past = not layout.is_batch(dim) and all(
            role_of(p, self._draft[p]) == "cache" for p, _ in layout.places(dim)
        )
        if layout.declared[dim].low is not None:
            return int(layout.declared[dim].low or 0)
        if is_past and layout.places(dim) and (self._checked_graph or self._at(dim, 0)):
            return 0
        least = (example - 1) % step + 1
        if self._checked_graph:
            has_window = any(
                "Conv" in name or "Pool" in name or name == "STFT" for name in self._checked_graph.operators
            )
            if layout.is_batch(dim) or not has_window:
                return least
        if not self._example or least >= example or self._at(dim, least):
            return least
        # Which sizes are taken may be uneven, so the bisection must not be left to step over the smallest.
        lowest = next(
            (n for n in range(least, min(example, least + 8 * step), step) if self._at(dim, n)), None
        )
        lowest = lowest or self._edge(dim, example, least)
        if self._checked_graph:
            self._found.told.append(
                Note(f"{dim} starts at {lowest}: the graph has windows, and does not run below that")
            )
        return lowest

    def _highest(self, dim: str) -> int:
        layout = self._layout
        example, declared = layout.example[dim], layout.declared[dim].high
        is_batch = layout.is_batch(dim)
        usual = (
            max(_USUAL_BATCH, example + 2)
            if is_batch
            else max(_USUAL_SIZE, 2 * example, example + 4 * layout.steps.get(dim, 1))
        )
        is_length = not is_batch and not any(self._is_image(path) for path, _ in layout.places(dim))
        passed = [n + _BEYOND for n in self._constants if n <= _LARGEST_CONSTANT] if is_length else []
        wanted = self._on_grid(dim, declared or max([usual, *passed]))
        farthest = max(wanted, _FARTHEST) if is_length and not declared else wanted
        size, measure, changes = example, self._example, []
        while measure and size < farthest and measure.work < _CORNER_WORK / 2:
            further = self._on_grid(
                dim, min(max(2 * size, self._next(dim, size)), wanted if size < wanted else farthest)
            )
            if further <= size:
                break
            if (beyond := self._at(dim, further)) is None:
                return self._limit(dim, size, further) or min(wanted, max(usual, further))
            changes += [(size, further, measure.path)] if beyond.path != measure.path else []
            size, measure = further, beyond
        # A model that is too slow to reach its limit is searched as far as can be afforded.
        wanted = max(wanted, size) if size <= _LONGEST_BY_COST else wanted
        # A loop over the dim changes the path at every size, and a threshold only here and there.
        late = [change for change in changes if change[1] > wanted and change[0] > 1]
        if 0 < len(late) < 3 and math.isfinite(measure.work if measure else 0):
            return self._on_grid(
                dim, min(self._edge(dim, *late[-1]) + max(_BEYOND, 2 * layout.steps.get(dim, 1)), size)
            )
        return min(wanted, max(size, self._least_high(dim))) if self._example else wanted

    def _limit(self, dim: str, good: int, bad: int) -> int | None:
        """The highest size that is taken, where no higher one is. A graph alone may end only where a table does."""
        unanswered = len(self._oracle.unanswered)
        if not self._checked_graph and any(self._at(dim, self._next(dim, n)) for n in range(bad, bad + 3)):
            return None
        limit = self._edge(dim, good, bad)
        if len(self._oracle.unanswered) > unanswered:
            text = f"{dim} is searched up to {limit}, since {self._oracle.unanswered[-1]}: raise --timeout or --memory"
            kind = Missing.SOME_SIZES if limit > self._lowest(dim) else Missing.DIM_NEVER_VARIED
            self._found.told.append(Gap(kind, text))
            return limit
        if self._checked_graph:
            reached = {
                size
                for shape in self._layout.shapes({dim: limit}).values()
                for size in shape
                if size >= limit
            }
            tables = {size - extra for size in self._checked_graph.weight_sizes for extra in (0, 1, 2)}
            if limit < _SHORTEST_TABLE or tables.isdisjoint(reached):
                return None
            self._found.told.append(
                Note(f"{dim} ends at {limit}: the graph does not run above that, where a table ends")
            )
        self._found.limits[dim] = "graph" if self._checked_graph else "experiment"
        return limit

    def _is_image(self, path: str) -> bool:
        leaf = self._draft[path]
        dynamic = [axis for axis in leaf.axes[1:] if axis.dynamic]
        return role_of(path, leaf) == "data" and "int64" not in leaf.dtype and len(dynamic) > 1

    def _least_high(self, dim: str) -> int:
        """However slow the model is, each dim has some sizes above the example's."""
        layout = self._layout
        return layout.example[dim] + (1 if layout.is_batch(dim) else 2 * layout.steps.get(dim, 4))

    def _growth(self, dim: str, high: int) -> float:
        """How many times the example's work this dim alone makes. Between two sizes that were tried, it is a power."""
        example = max(self._layout.example[dim], 1)
        if not self._example or high <= example:
            return 1
        tried = self._on_grid(dim, min(high, 2 ** int(math.log2(high / example)) * example))
        measure = self._at(dim, tried) if tried > example else None
        factor = max(measure.work / max(self._example.work, 1), 1) if measure else tried / example
        return factor * high / max(tried, example)

    def _corner_work(self, highs: Mapping[str, int]) -> float:
        if not self._example:
            return 0
        # The lengths of a cache and of the new tokens add up, where other dims multiply.
        summed = {
            dim
            for dim in highs
            if any("+" in text and dim in text for own in self._layout.axes.values() for text in own)
        }
        growth = {dim: self._growth(dim, high) for dim, high in highs.items()}
        together = 1 + sum(growth[dim] - 1 for dim in summed)
        return (
            self._example.work
            * together
            * math.prod(factor for dim, factor in growth.items() if dim not in summed)
        )

    def _next_to_lower(self, highs: Mapping[str, int]) -> str | None:
        """A batch shows little that one of three does not, so it goes first. Then the costliest dim does."""
        open_dims = [dim for dim, high in highs.items() if high > self._least_high(dim)]
        return max(
            open_dims,
            key=lambda dim: (self._layout.is_batch(dim), self._growth(dim, highs[dim])),
            default=None,
        )
