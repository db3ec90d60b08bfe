"""Choose each dim's near range, which is searched closely, and say where the dim goes on from there."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from everyshape.evidence import Gap, Missing, Note
from everyshape.infer.draft import Draft
from everyshape.infer.layout import Layout
from everyshape.infer.oracle import Oracle
from everyshape.problem import Bound
from everyshape.protocol.graph import Artifact
from everyshape.protocol.reference import Measure
from everyshape.spec.domain import MAX_SIZE
from everyshape.spec.expression import Range, Sizes
from everyshape.wording import AS_DECLARED

# In multiplications: the call at the highest corner, and the plain calls of one search.
_CORNER_WORK, _SEARCH_WORK = 1.2e10, 2.5e11
# The mean call of a search costs about this share of the way from the example's work to the corner's.
_MEAN_SHARE = 1 / 6
# The corners and boundaries of a few dims take about the first. A model that is slow gets them for up to the third in
# multiplications, and however slow it is, it gets the second.
_CORNER_SHAPES, _FEWEST_SHAPES, _WORK_FOR_CORNERS = 24, 5, 6e11
# Most faults of shape show at small sizes, which are quick and shrink well. A dim that is below the first in the
# example is searched closely up to about there, and any other up to the second.
_FEW, _USUAL_SIZE = 4, 64
# A declared range is near as a whole up to this many times the usual one.
_DECLARED_TIMES = 4
# A minimum size is looked for one by one up to this many steps, since which sizes are taken may be uneven.
_SMALLEST_TRIED = 8


@dataclass
class Ranges:
    """The near range of each dim, the number of `shapes` that their cost allows, and what a user should know of them.

    `beyond`, `bounds` and `known_work` are those of an `InputSpec`.
    """

    spans: dict[str, Range] = field(default_factory=dict)
    shapes: int | None = None
    told: list[Gap | Note] = field(default_factory=list)
    beyond: dict[str, int] = field(default_factory=dict)
    bounds: dict[str, Bound] = field(default_factory=dict)
    known_work: list[tuple[Sizes, float]] = field(default_factory=list)
    # For each dim whose highest size is the model's or the graph's own limit, which of the two showed that.
    limits: dict[str, Literal["experiment", "graph"]] = field(default_factory=dict)


class RangeFinder:
    """The ranges of one layout. `checked_graph` describes the reference where that is the very graph being checked."""

    def __init__(self, draft: Draft, layout: Layout, oracle: Oracle, checked_graph: Artifact | None) -> None:
        self._draft, self._layout, self._oracle, self._checked_graph = draft, layout, oracle, checked_graph
        self._found = Ranges()
        self._example = self._at_sizes({})

    def find(self, given: Mapping[str, Range], needed: Sequence[Mapping[str, int]]) -> Ranges:
        """`given` ranges are the user's, and those with an end stay. The others hold the sizes in `needed`."""
        layout, found = self._layout, self._found
        closed = {dim: span for dim, span in given.items() if span[1] < MAX_SIZE}
        highs = {dim: self._highest(dim) for dim in layout.example if dim not in closed}
        while self._corner_work(highs) > _CORNER_WORK and (dim := self._next_to_lower(highs)):
            highs[dim] = self._on_grid(dim, max(self._least_high(dim), highs[dim] * 2 // 3))
        for dim in layout.example:
            if dim in closed:
                found.spans[dim], found.bounds[dim] = closed[dim], Bound(closed[dim][1], AS_DECLARED)
                continue
            sizes = [layout.example[dim], *(each[dim] for each in needed)]
            low = given[dim][0] if dim in given else min(self._lowest(dim), *sizes)
            found.spans[dim] = (
                low,
                max(highs[dim], low + layout.step(dim), *sizes) if dim in given else max(highs[dim], *sizes),
            )
            if (declared := layout.declared[dim].high) and dim not in given:
                found.bounds.setdefault(dim, Bound(declared, AS_DECLARED))
            end = found.bounds[dim].size if dim in found.bounds else MAX_SIZE
            if self._example and end > found.spans[dim][1]:
                found.beyond[dim] = end
        if self._example:
            self._at_sizes({dim: low for dim, (low, _) in found.spans.items()})
            corner = self._corner_work({dim: high for dim, (_, high) in found.spans.items()})
            mean = max(self._example.work + _MEAN_SHARE * (min(corner, 1e15) - self._example.work), 1)
            corners = min(_CORNER_SHAPES, int(_WORK_FOR_CORNERS / mean))
            found.shapes = max(_FEWEST_SHAPES, corners, int(_SEARCH_WORK / mean))
        return found

    def _at_sizes(self, sizes: Sizes) -> Measure | None:
        measure, point = self._oracle.measure(self._layout.shapes(sizes)), {**self._layout.example, **sizes}
        if measure and math.isfinite(measure.work) and (point, measure.work) not in self._found.known_work:
            self._found.known_work.append((point, measure.work))
        return measure

    def _at(self, dim: str, size: int) -> Measure | None:
        return self._at_sizes({dim: size})

    def _on_grid(self, dim: str, size: int) -> int:
        """The nearest size that is not higher, of those that are whole periods from the example's."""
        return size - (size - self._layout.example[dim]) % self._layout.step(dim)

    def _last_taken(self, dim: str, good: int, bad: int) -> int:
        """The size nearest to `bad` that is taken."""
        while (middle := self._on_grid(dim, (good + bad) // 2)) not in (good, bad) and min(
            good, bad
        ) < middle:
            good, bad = (middle, bad) if self._at(dim, middle) else (good, middle)
        return good

    def _lowest(self, dim: str) -> int:
        layout = self._layout
        example, step = layout.example[dim], layout.step(dim)
        if layout.declared[dim].low is not None:
            return int(layout.declared[dim].low or 0)
        is_past = all(self._draft[path].tokens == (path, axis) for path, axis in layout.places(dim))
        if is_past and layout.places(dim) and (self._checked_graph or self._at(dim, 0)):
            return 0
        lowest = least = (example - 1) % step + 1
        if self._example and least < example and not self._at(dim, least):
            if self._checked_graph and not self._oracle.has_window(
                layout.shapes({}), layout.shapes({dim: 2 * example})
            ):
                return least
            smallest = range(least, min(example, least + _SMALLEST_TRIED * step), step)
            lowest = next((n for n in smallest if self._at(dim, n)), None) or self._last_taken(
                dim, example, least
            )
            if self._checked_graph:
                self._found.told.append(
                    Note(f"{dim} starts at {lowest}: the graph has windows, and does not run below that")
                )
        first = max(lowest - layout.periods[dim].below, 1) if dim in layout.periods else lowest
        return first if first == lowest or self._at(dim, first) else lowest

    def _highest(self, dim: str) -> int:
        layout = self._layout
        example, declared, step = layout.example[dim], layout.declared[dim].high, layout.step(dim)
        usual = (
            max(_FEW, example + 2 * step)
            if 0 < example < _FEW
            else max(_USUAL_SIZE, 2 * example, example + 4 * step)
        )
        is_near = declared and declared <= _DECLARED_TIMES * max(usual, _USUAL_SIZE)
        wanted = self._on_grid(dim, declared if declared and is_near else usual)
        size, measure = example, self._example
        while measure and size < wanted and measure.work < _CORNER_WORK / 2:
            further = self._on_grid(dim, min(max(2 * size, size + step), wanted))
            if (measure := self._at(dim, further)) is None:
                return self._limit(dim, size, further) or min(wanted, max(usual, further))
            size = further
        return min(wanted, max(size, self._least_high(dim))) if self._example else wanted

    def _limit(self, dim: str, good: int, bad: int) -> int | None:
        """The highest size that is taken, where no higher one is. A graph alone may end only where a table does."""
        unanswered, step = len(self._oracle.unanswered), self._layout.step(dim)
        # A model that takes only some sizes mostly takes multiples of one that it has taken.
        further = [*(n + step for n in range(bad, bad + 3)), 4 * good]
        if not self._checked_graph and any(self._at(dim, size) for size in further):
            return None
        limit = self._last_taken(dim, good, bad)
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
            if self._checked_graph.table_lengths.isdisjoint(reached):
                return None
        self._found.limits[dim] = "graph" if self._checked_graph else "experiment"
        self._found.bounds[dim] = Bound.of_model(
            limit, self._oracle.reference.name, bool(self._checked_graph)
        )
        return limit

    def _least_high(self, dim: str) -> int:
        """However slow the model is, each dim has some sizes above the example's."""
        example, step = self._layout.example[dim], self._layout.step(dim)
        return example + (step if example < _FEW else max(2 * step, 2 * _FEW))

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
        """A dim with only a few sizes loses least, so it goes first. Then the costliest dim does."""
        open_dims = [dim for dim, high in highs.items() if high > self._least_high(dim)]
        return max(
            open_dims,
            key=lambda dim: (0 < self._layout.example[dim] < _FEW, self._growth(dim, highs[dim])),
            default=None,
        )
