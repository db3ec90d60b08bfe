"""Far sizes: real runs up a ladder to the sizes that people serve, within a budget of work."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from everyshape.engine.sizing import Sizing
from everyshape.plan.edges import SAMPLES_IN_EXAMPLE, farthest, joint_line
from everyshape.search.lines import Line, Point
from everyshape.spec.domain import Domain
from everyshape.spec.signature import Signature

# Round sizes are the ones that people use, and odd ones are those at which padding and windows go wrong. The last two
# are over a minute and over ten minutes of sound at 16 kHz.
_RUNGS = (7, 16, 33, 64, 128, 257, 512, 1001, 2048, 4099, 8192, 30_011, 2**17, 2**20, 10 * 2**20)
# What a dim is served at, if its size in the example is below the first number: a batch, a length, and samples.
# This only decides where the budget goes first.
_SERVED = ((4, 64), (SAMPLES_IN_EXAMPLE, 8192), (2**31, 2**20))
# Real runs go no further than this many times that size.
_BEYOND_SERVED = 16
_FULL_HD, _OTHER_FRAMES = (1080, 1920), ((720, 1280), (1280, 720), (2160, 3840))
# In multiplications, of which two cores do about 3e10 a second on both sides together. The served sizes may take the
# first. The other rungs get what is left of the second, but no more than the example's work times the third.
_WORK_FOR_SERVED, _WORK_FOR_ALL, _TIMES_THE_EXAMPLE = 1.8e12, 1.8e12, 600
# Of what is left of the first, the share for one dim alone, and for one side of an image.
_SHARE_FOR_A_DIM, _SHARE_FOR_A_SIDE = 0.9, 1 / 16
# However quick the example is, the other rungs get this much.
_LEAST_WORK = 5e9
# A run that seems to take less is made without a dry run first.
_TRIVIAL_WORK = 1e8
# Beyond this a run mostly waits for memory, whatever the cap is.
_MOST_MEMORY = 4 * 2**30


class Rung(NamedTuple):
    """A far size, on the line along which a failure there is traced back."""

    line: Line
    point: Point
    work: float = 0.0


class Ladder:
    """The rungs for the dims of a `domain` that reach beyond the signature's. `share` scales the budget."""

    def __init__(
        self, sizing: Sizing, signature: Signature, domain: Domain, memory: int, share: float
    ) -> None:
        self._sizing, self._signature, self._domain = sizing, signature, domain
        self._memory, self._share = min(memory, _MOST_MEMORY), share
        near = signature.domain.highest
        self._dims = [dim for dim in domain.dynamic if domain.highest[dim] > near[dim]]
        self._pairs = list(dict.fromkeys(self._sides_of_images()))
        self._flat = {dim for pair in self._pairs for dim in pair}
        self._example_work = sizing.cost(signature.example).work
        self._others = self._smallest_taken()
        self._chosen: list[Rung] = []

    def rungs(self, most: int) -> list[Rung]:
        """Up to `most` of them, the cheapest first."""
        served = self._share * _WORK_FOR_SERVED
        for pair in self._pairs:
            self._take_first(
                self._framed(pair, [_FULL_HD, _OTHER_FRAMES[0]]), served - self._spent(), math.inf
            )
        # The longest dim goes first, and the sides of an image last: the frames have stretched those.
        dims = sorted(self._dims, key=lambda dim: (dim in self._flat, -self._signature.example[dim]))
        for dim in dims:
            rungs = [rung for rung in self._along(dim) if rung.point[dim] < 2 * self._served(dim)]
            share = _SHARE_FOR_A_SIDE if dim in self._flat else _SHARE_FOR_A_DIM
            self._take_first(reversed(rungs), (served - self._spent()) * share)
        extra = max(_LEAST_WORK, _TIMES_THE_EXAMPLE * self._example_work)
        self._fill(max(min(self._share * _WORK_FOR_ALL, self._spent() + extra), self._spent() * 1.1))
        return sorted(self._chosen[:most], key=lambda rung: rung.work)

    def _served(self, dim: str) -> int:
        return next(size for example, size in _SERVED if self._signature.example[dim] < example)

    def _smallest_taken(self) -> Point:
        """The sizes of the dims that a rung does not stretch. A few pixels cost as much as a small image."""
        domain, example = self._domain, self._signature.example
        wanted = {dim: example[dim] // 4 if dim in self._flat else low for dim, low in domain.lowest.items()}
        point = domain.nearest(wanted)
        return point if point and self._is_taken(point) else dict(example)

    def _sides_of_images(self) -> Iterator[tuple[str, str]]:
        """The last two neighbouring axes of an input that are both long and free."""
        example = self._signature.example
        for tensor in self._signature.inputs.values():
            long = [
                a.text if a.text in self._dims and example[a.text] >= _SERVED[0][0] else None
                for a in tensor.shape
            ]
            if len(long) > 2 and not tensor.is_structured:
                yield from [(a, b) for a, b in itertools.pairwise(long) if a and b and a != b][-1:]

    def _framed(self, pair: tuple[str, str], frames: Iterable[tuple[int, int]]) -> Iterator[Rung]:
        for height, width in frames:
            rows = Line(self._domain, self._others, pair[0]).from_size(height)
            if point := rows and Line(self._domain, rows, pair[1]).from_size(width):
                yield Rung(Line(self._domain, point, pair[1], pair[:1]), point)

    def _along(self, dim: str) -> list[Rung]:
        near, top = self._signature.domain.highest[dim], farthest(dim, self._signature, self._domain)
        most = max(self._served(dim) * (1 if dim in self._flat else _BEYOND_SERVED), 4 * near)
        line = Line(self._domain, self._others, dim)
        points = map(line.from_size, sorted({min(size, top) for size in _RUNGS if near < size <= most}))
        return [Rung(line, point) for point in points if point]

    def _together(self) -> list[Rung]:
        if (joint := joint_line(self._signature, self._domain)) is None:
            return []
        line, top = joint
        sizes = (line.base[line.lead] * 2**power + 1 for power in range(1, top.bit_length()))
        points = (line.at(size) for size in sizes if size <= top)
        return [Rung(line, point) for point in points if point]

    def _fill(self, budget: float) -> None:
        """Take whichever line's next rung seems cheapest, until none fits."""
        frames = (list(self._framed(pair, _OTHER_FRAMES)) for pair in self._pairs)
        lines = [*map(self._along, self._dims), *frames, self._together()]
        while lines := [rungs for rungs in lines if rungs]:
            rungs = min(lines, key=lambda rungs: self._sizing.estimate.at(rungs[0].point))
            if self._sizing.estimate.at(rungs[0].point) > budget - self._spent():
                return
            if not self._take(rungs.pop(0), budget - self._spent()):
                rungs.clear()

    def _take_first(self, rungs: Iterable[Rung], most: float, leeway: float = 2) -> None:
        """One that seems to take over `leeway` times too much gets no dry run."""
        for rung in rungs:
            if self._sizing.estimate.at(rung.point) <= leeway * most and self._take(rung, most):
                return

    def _take(self, rung: Rung, most: float) -> bool:
        """Whether the line can go on from it."""
        point, work = rung.point, self._sizing.estimate.at(rung.point)
        if point in self._signature.domain or any(point == chosen.point for chosen in self._chosen):
            return True
        if not (0 < work < _TRIVIAL_WORK or self._lies_below(point, self._chosen)):
            work, memory = self._sizing.cost(point, is_usual=True)
            if memory > self._memory or not (self._sizing.graph(point).is_whole or self._is_taken(point)):
                return False
        if work <= most:
            self._chosen.append(rung._replace(work=work))
        return work <= most

    def _lies_below(self, point: Point, rungs: Sequence[Rung]) -> bool:
        return any(all(size <= rung.point[dim] for dim, size in point.items()) for rung in rungs)

    def _is_taken(self, point: Point) -> bool:
        return bool(self._sizing.model(self._signature.example).error or not self._sizing.model(point).error)

    def _spent(self) -> float:
        return sum(rung.work for rung in self._chosen)
