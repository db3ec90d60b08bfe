"""Shapes that would show a proposed condition to be wrong. Pure."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from everyshape.diagnose.formula import Formula
from everyshape.spec.domain import Domain

Point = dict[str, int]
_LONGEST_LINE = 1 << 15
_RUN = 40
_MOST_CORNERS = 81


class Challenges:
    """A source of points in a domain, by the ways in which a condition tends to be wrong."""

    def __init__(self, domain: Domain, rng: random.Random) -> None:
        self._domain, self._rng = domain, rng

    def around(self, point: Point) -> Iterator[Point]:
        """Runs of consecutive sizes through a point along each dim, and the ends of each range."""
        for name in self._domain.dynamic:
            low, high = self._domain.ranges[name]
            start = max(low, min(point[name] - _RUN // 2, high - _RUN + 1))
            sizes = [
                *range(start, start + _RUN),
                low,
                low + 1,
                high - 1,
                high,
                2 * point[name],
                3 * point[name],
            ]
            yield from self._inside({**point, name: size} for size in sizes)

    def corners(self) -> Iterator[Point]:
        """The smallest sizes together, where broadcasting and empty tensors make exceptions."""
        names, lowest = self._domain.dynamic, self._domain.lowest
        sizes = itertools.product(*(range(lowest[name], lowest[name] + 3) for name in names))
        each = ({**lowest, **dict(zip(names, row, strict=True))} for row in sizes)
        yield from self._inside(itertools.islice(each, _MOST_CORNERS))

    def anywhere(self, count: int) -> Iterator[Point]:
        yield from filter(None, (self._domain.nearest(self._random()) for _ in range(count)))

    def moved(self, points: Sequence[Point], count: int, constants: Sequence[int] = ()) -> Iterator[Point]:
        """Each differs from a known point in one dim, which shows whether that dim matters there."""

        def move(point: Point) -> Point:
            name = self._rng.choice(self._domain.dynamic)
            step = self._rng.choice([1, *constants[:16]]) * self._rng.choice([1, -1])
            sizes = [self._size(name), self._size(name), point[name] + step, self._domain.lowest[name]]
            return {**point, name: self._rng.choice(sizes)}

        yield from self._inside(move(self._rng.choice(points)) for _ in range(count if points else 0))

    def boundary(self, formula: Formula, known: Sequence[Point], count: int) -> Iterator[Point]:
        """Pairs of neighbours between which the formula turns."""
        for turn in range(count):
            base = self._rng.choice(known) if turn % 2 else self._random()
            name = self._rng.choice(formula.dims)
            line = self._line(name, [base[name], *(atom.constant for atom in formula.atoms)])
            holds = formula.holds({**{n: np.full(len(line), size) for n, size in base.items()}, name: line})
            turns = np.flatnonzero(holds[1:] != holds[:-1])
            if len(turns):
                at = self._rng.choice(list(turns))
                yield from self._inside({**base, name: int(line[index])} for index in (at, at + 1))

    def grid(self, dims: Sequence[str], tried: Sequence[Point], most: int) -> list[Point] | None:
        """Every combination of these dims that was not tried, with the others at random. None if too many."""
        spans = [range(self._domain.lowest[name], self._domain.highest[name] + 1) for name in dims]
        if math.prod(map(len, spans)) > most:
            return None
        seen = {tuple(point[name] for name in dims) for point in tried}
        rows = (dict(zip(dims, row, strict=True)) for row in itertools.product(*spans) if row not in seen)
        return list(filter(None, (self._domain.nearest({**self._random(), **row}, dims) for row in rows)))

    def _line(self, name: str, near: Iterable[int]) -> np.ndarray:
        low, high = self._domain.ranges[name]
        if high - low < _LONGEST_LINE:
            return np.arange(low, high + 1)
        parts = [np.arange(size - 1024, size + 1024) for size in near]
        return np.unique(np.clip(np.concatenate(parts), low, high))

    def _random(self) -> Point:
        return {name: self._size(name) for name in self._domain.ranges}

    def _size(self, name: str) -> int:
        low, high = self._domain.ranges[name]
        return self._rng.randint(low, min(high, low + 16) if self._rng.random() < 0.25 else high)

    def _inside(self, points: Iterable[Point]) -> Iterator[Point]:
        return (point for point in points if point in self._domain)
