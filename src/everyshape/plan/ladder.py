"""Far sizes: real runs up a ladder to the sizes that people serve, within a budget of work."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from everyshape.engine.sizing import Sizing
from everyshape.plan.edges import SAMPLES_IN_EXAMPLE, farthest, joint_line
from everyshape.search.lines import Line, Point
from everyshape.spec.domain import Domain
from everyshape.spec.signature import Signature

# Round sizes are the ones that people use, and odd ones are those at which padding and windows go wrong. The last two
# are a minute and ten minutes of sound at 16 kHz.
_RUNGS = (7, 16, 33, 64, 128, 257, 512, 1001, 2048, 4099, 8192, 30_011, 2**17, 2**20, 10 * 2**20)
# What a dim is served at, if its size in the example is below the first number: a batch, a length, and samples.
# This only orders the rungs.
_SERVED = ((4, 64), (SAMPLES_IN_EXAMPLE, 8192), (2**31, 2**20))
_FULL_HD, _OTHER_FRAMES = (1080, 1920), ((720, 1280), (1280, 720), (2160, 3840))
# In multiplications, of which two cores do about 2e10 a second on both sides together. The served sizes may take the
# first. The other rungs get what is left of the second, but no more than the example's work times the third.
_WORK_FOR_SERVED, _WORK_FOR_ALL, _TIMES_THE_EXAMPLE = 1.1e12, 6e11, 400
# However quick the example is, the other rungs get this much.
_LEAST_WORK = 5e9
# Beyond this a run mostly waits for memory, whatever the cap is.
_MOST_MEMORY = 4 * 2**30


class Rung(NamedTuple):
    """A far size, on the line along which a failure there is traced back."""

    line: Line
    point: Point
    work: float


class Ladder:
    """The rungs for the dims of a `domain` that reach beyond the signature's. `share` scales the budget."""

    def __init__(
        self, sizing: Sizing, signature: Signature, domain: Domain, memory: int, share: float
    ) -> None:
        self._sizing, self._signature, self._domain = sizing, signature, domain
        self._memory, self._share = min(memory, _MOST_MEMORY), share
        near = signature.domain.highest
        self._dims = [dim for dim in domain.dynamic if domain.highest[dim] > near[dim]]
        self._chosen: list[Rung] = []

    def rungs(self, most: int) -> list[Rung]:
        """Up to `most` of them, the cheapest first."""
        pairs = list(self._frames())
        flat = {dim for pair in pairs for dim in pair}
        served = self._share * _WORK_FOR_SERVED
        for pair in pairs:
            self._take_first(self._framed(pair, frame) for frame in (_FULL_HD, _OTHER_FRAMES[0]))
        # The longest dim goes first, and the sides of an image last: the frames have stretched those.
        for dim in sorted(self._dims, key=lambda dim: (dim in flat, -self._signature.example[dim])):
            top = next(size for example, size in _SERVED if self._signature.example[dim] < example)
            sizes = [size for size in reversed(self._sizes(dim)) if size <= top]
            self._take_first(
                (self._along(dim, size) for size in sizes),
                (served - self._spent()) / (4 if dim in flat else 1.25),
            )
        example = self._sizing.cost(self._signature.example).work
        budget = min(
            self._share * _WORK_FOR_ALL, self._spent() + max(_LEAST_WORK, _TIMES_THE_EXAMPLE * example)
        )
        self._fill(self._columns(pairs), max(budget, self._spent() * 1.1))
        return sorted(self._chosen[:most], key=lambda rung: rung.work)

    def _sizes(self, dim: str) -> list[int]:
        near, top = self._signature.domain.highest[dim], farthest(dim, self._signature, self._domain)
        return sorted({min(size, top) for size in _RUNGS if size > near})

    def _frames(self) -> Iterator[tuple[str, str]]:
        """The last two neighbouring axes of an input that are both long and free, as an image's are."""
        found = []
        for tensor in self._signature.inputs.values():
            names = [axis.text if axis.text in self._dims else None for axis in tensor.shape]
            pairs = [(a, b) for a, b in zip(names, names[1:], strict=False) if a and b and a != b]
            if len(names) > 2 and not tensor.is_structured:
                found += [
                    pair
                    for pair in pairs
                    if min(self._signature.example[dim] for dim in pair) >= _SERVED[0][0]
                ][-1:]
        yield from dict.fromkeys(found)

    def _framed(self, pair: tuple[str, str], frame: tuple[int, int]) -> Iterator[tuple[Line, Point | None]]:
        for others in (self._domain.lowest, self._signature.example):
            rows = Line(
                self._domain, {**others, pair[1]: self._signature.example[pair[1]]}, pair[0]
            ).from_size(frame[0])
            point = rows and Line(self._domain, rows, pair[1]).from_size(frame[1])
            if point:
                yield Line(self._domain, point, pair[1], pair[:1]), point

    def _along(self, dim: str, size: int) -> Iterator[tuple[Line, Point | None]]:
        """The rung with the other dims at their smallest, and then as in the example, which any model takes."""
        for others in (self._domain.lowest, self._signature.example):
            line = Line(self._domain, others, dim)
            yield line, line.from_size(size)

    def _columns(self, pairs: Sequence[tuple[str, str]]) -> list[list[list[tuple[Line, Point | None]]]]:
        """The rungs of each line in ascending order, each with the ways to stand on it."""
        columns = [[list(self._along(dim, size)) for size in self._sizes(dim)] for dim in self._dims]
        columns += [[list(self._framed(pair, frame)) for frame in _OTHER_FRAMES] for pair in pairs]
        if joint := joint_line(self._signature, self._domain):
            line, top = joint
            sizes = (line.base[line.lead] * 2**power + 1 for power in range(1, top.bit_length()))
            columns.append([[(line, line.at(size))] for size in sizes if size <= top])
        return columns

    def _fill(self, columns: list[list[list[tuple[Line, Point | None]]]], budget: float) -> None:
        """Take whichever next rung seems cheapest, until none fits."""

        def guessed(ways: list[tuple[Line, Point | None]]) -> float:
            return next((self._sizing.estimate.at(point) for _, point in ways if point), 0)

        while columns := [column for column in columns if column]:
            column = min(columns, key=lambda column: guessed(column[0]))
            if guessed(ways := column.pop(0)) > budget - self._spent():
                return
            with contextlib.suppress(StopIteration):
                rung = next(self._accepted(iter(ways)))
                if not self._take(rung, budget - self._spent()):
                    column.clear()

    def _take_first(
        self, each: Iterator[Iterator[tuple[Line, Point | None]]], most: float | None = None
    ) -> None:
        most = self._share * _WORK_FOR_SERVED - self._spent() if most is None else most
        for ways in each:
            if (rung := next(self._accepted(ways), None)) and self._take(rung, most):
                return

    def _accepted(self, ways: Iterator[tuple[Line, Point | None]]) -> Iterator[Rung]:
        usual = self._sizing.model(self._signature.example)
        for line, point in ways:
            if (
                point
                and point not in self._signature.domain
                and (usual.error or not self._sizing.model(point).error)
            ):
                yield Rung(line, point, self._sizing.cost(point).work)

    def _take(self, rung: Rung, most: float) -> bool:
        if any(rung.point == chosen.point for chosen in self._chosen):
            return True
        fits = rung.work <= most and self._sizing.cost(rung.point).memory <= self._memory
        self._chosen += [rung] if fits else []
        return fits

    def _spent(self) -> float:
        return sum(rung.work for rung in self._chosen)
