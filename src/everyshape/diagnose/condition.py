"""Find the sizes at which a finding shows: propose a formula, probe where it may be wrong, and confirm it."""

import contextlib
import itertools
import math
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from everyshape.diagnose.formula import MOST_CONSTANTS, Formula, columns_of, simplest
from everyshape.search.lines import Point
from everyshape.search.probe import Probe
from everyshape.search.trials import Stopped, Trials
from everyshape.spec.domain import Domain
from everyshape.spec.expression import Expression

# Each number here trades runs of the model against the chance that a wrong condition is reported, or none.
# Formulas that are proposed before the search gives up.
_ROUNDS = 12
# Shapes on each side that are tried again with other values: the smallest few, and some at random.
_SMALLEST_RETRIED = 2
_RANDOM_RETRIED = 12
# Shapes tried between checks of the formula, so that a wrong one is dropped early.
_CHUNK = 32
# A formula that has survived a round seldom fails, so it is checked less often.
_FINAL_CHUNK = 16 * _CHUNK
# Those last shapes get one in so many of the seconds left, and the rest of the diagnosis gets the others.
_FINAL_TIME_DIVISOR = 3
# With this few shapes untried, trying them all costs about as much as one round.
_FEW_UNTRIED = 200
# A round's draws: where the formula changes, one dim away from a known point, and anywhere.
_BOUNDARY_DRAWS, _MOVED_DRAWS, _RANDOM_DRAWS = 40, 60, 80
# Points at which a formula was wrong, whose gap to the other side is closed before the next proposal.
_MISTAKES_BISECTED = 2
# Consecutive sizes tried around a point: over two periods of any modulus up to 16.
_RUN = 40
# Corners combine the lowest three sizes of each dim, all of them for up to four dims.
_CORNER_SIZES = 3
_MOST_CORNERS = _CORNER_SIZES**4
# Exceptions gather at small sizes, so this share of random sizes is drawn near the low end of the range.
_SMALL_SHARE, _SMALL_SPAN = 0.25, 16

# A formula is evaluated over a whole range of up to this many sizes, and otherwise only near its constants.
_LONGEST_LINE = 1 << 15
_NEAR_CONSTANT = 1024


@dataclass(frozen=True)
class ConditionResult:
    """A condition and the dims in it. `note` says why there is none, or how far it was tried."""

    condition: str | None
    dims: Sequence[str] = ()
    note: str | None = None


class _NoCondition(Exception):
    """The reason for which a finding has no condition."""


def find_condition(trials: Trials, failing: Probe, constants: Sequence[int], most: int) -> ConditionResult:
    """Find when a finding shows. A domain of up to `most` shapes is tried whole."""
    try:
        return _ConditionSearch(trials, failing, constants, most).run()
    except _NoCondition as reason:
        return ConditionResult(None, note=f"no condition: {reason}")
    except Stopped:
        reason_text = (
            "the time for diagnosis ran out"
            if trials.ran_out_of_time
            else "the runs that it may take were used up"
        )
        reason_text = "the runtime could not go on" if trials.ended else reason_text
        return ConditionResult(None, note=f"no condition: {reason_text} before one was confirmed")


def separates(condition: str, trials: Trials, failing: Probe) -> bool:
    """Whether a condition, as the spec language reads it, is right about everything tried."""
    expression = Expression(condition)
    return all(expression.holds(probe.sizes) == failed for probe, failed in _judged(trials, failing))


def _judged(trials: Trials, failing: Probe) -> list[tuple[Probe, bool]]:
    """Each probe that bears on a failure, and whether it failed. A pass at other special values does not."""
    return [
        (probe, outcome.failed)
        for probe, outcome in trials.outcomes.items()
        if outcome.failed or (outcome.kind == "pass" and probe.values == failing.values)
    ]


class _ConditionSearch:
    """The search for one finding's condition: the shapes seen on each side, and the formula proposed."""

    def __init__(self, trials: Trials, failing: Probe, constants: Sequence[int], most: int) -> None:
        self._trials, self._failing, self._constants, self._most = trials, failing, constants, most
        self._domain = trials.domain
        self._rng = random.Random(failing.seed)
        self._challenges = Challenges(self._domain, self._rng)
        self._whole = self._domain.points(most)
        # None stands for "at every shape".
        self._formula: Formula | None = None

    def run(self) -> ConditionResult:
        if not self._domain.dynamic:
            return ConditionResult(None)
        self._read_trials()
        self._try_other_contents()
        self._try(self._challenges.around(self._failing.sizes))
        for _ in range(_ROUNDS):
            self._propose()
            if self._survives(self._challenge()) and self._survives_the_rest():
                self._try_other_contents()
                return self._conclude()
        raise _NoCondition("every simple expression that was proposed proved wrong at some shape")

    def _read_trials(self) -> None:
        sides: dict[bool, set[tuple[tuple[str, int], ...]]] = {True: set(), False: set()}
        for probe, failed in _judged(self._trials, self._failing):
            sides[failed].add(probe.shape)
        if sides[True] & sides[False]:
            raise _NoCondition("it depends on the inputs' contents, not on their sizes alone")
        order = self._trials.signature.order
        self._fail, self._pass = (sorted(map(dict, sides[side]), key=order) for side in (True, False))
        self._tried = {probe.shape for probe in self._trials.outcomes if probe.values == self._failing.values}

    def _try(self, points: Iterable[Point], seed: int | None = None) -> None:
        base = self._failing if seed is None else replace(self._failing, seed=seed, masks=())
        probes = dict.fromkeys(base.resized(point) for point in points)
        try:
            list(self._trials.each([p for p in probes if seed is not None or p.shape not in self._tried]))
        finally:
            self._read_trials()

    def _try_other_contents(self) -> None:
        """A condition on sizes must not be an accident of the values that were drawn."""
        for side in (self._fail, self._pass):
            some = self._rng.sample(side, min(len(side), _RANDOM_RETRIED))
            self._try([*side[:_SMALLEST_RETRIED], *some], seed=self._rng.randrange(2**31))

    def _propose(self) -> None:
        if not self._pass:
            return
        self._bisect(self._failing.sizes)
        points = [*self._fail, *self._pass]
        failing = np.arange(len(points)) < len(self._fail)
        order = np.array(sorted(range(len(points)), key=lambda i: self._trials.signature.order(points[i])))
        columns = {name: sizes[order] for name, sizes in columns_of(points, self._domain.dynamic).items()}
        self._formula = simplest(columns, failing[order], self._constants)
        if self._formula is None:
            raise _NoCondition("no simple expression separates the failing shapes from the passing ones")

    def _bisect(self, point: Point) -> None:
        """Close the gap between a point and the nearest one that came out the other way."""
        fails = point in self._fail

        def gap(other: Point) -> int:
            return sum(abs(point[name] - other[name]) for name in point)

        other = min(self._pass if fails else self._fail, key=gap, default=point)
        while (middle := {n: (point[n] + other[n]) // 2 for n in point}) not in (point, other):
            outcome = self._trials(self._failing.resized(middle)) if middle in self._domain else None
            if outcome is None or not (outcome.failed or outcome.kind == "pass"):
                break
            point, other = (middle, other) if outcome.failed == fails else (point, middle)
        self._read_trials()

    def _challenge(self) -> list[Point]:
        challenges, rarer = self._challenges, min(self._fail, self._pass, key=len)
        if self._whole is not None and len(self._whole) - len(self._tried) <= _FEW_UNTRIED:
            return self._whole
        points: list[Point] = []
        if self._formula:
            points += challenges.boundary(self._formula, rarer, _BOUNDARY_DRAWS)
        points += challenges.corners()
        points += challenges.around(self._rng.choice(rarer) if rarer else self._trials.signature.example)
        points += challenges.moved(rarer, _MOVED_DRAWS, self._constants)
        points += challenges.anywhere(_RANDOM_DRAWS)
        return points

    def _survives(self, points: Sequence[Point], chunk: int = _CHUNK) -> bool:
        fresh = [point for point in points if tuple(point.items()) not in self._tried]
        for start in range(0, len(fresh), chunk):
            self._try(fresh[start : start + chunk])
            if self._mistakes():
                break
        mistakes = self._mistakes()
        for point in mistakes[:_MISTAKES_BISECTED]:
            self._bisect(point)
        return not mistakes

    def _mistakes(self) -> list[Point]:
        if self._formula is None:
            return self._pass
        points = [*self._fail, *self._pass]
        holds = self._formula.holds(columns_of(points, self._formula.dims))
        return [
            points[index] for index in np.flatnonzero(holds != (np.arange(len(points)) < len(self._fail)))
        ]

    def _survives_the_rest(self) -> bool:
        """Try a confirmed formula on the remaining shapes, for a share of the time that is left."""
        rest = self._whole
        if rest is None and self._formula:
            rest = self._challenges.grid(self._formula.dims, [*self._fail, *self._pass], self._most)
        deadline = self._trials.deadline
        if deadline is not None:
            self._trials.deadline = time.monotonic() + (deadline - time.monotonic()) / _FINAL_TIME_DIVISOR
        with contextlib.suppress(Stopped):
            self._survives(rest or [], chunk=_FINAL_CHUNK)
        self._trials.deadline = deadline
        return not self._mistakes()

    def _conclude(self) -> ConditionResult:
        formula = self._formula
        complete = self._whole is not None and all(tuple(p.items()) in self._tried for p in self._whole)
        if formula and not complete:
            for name in formula.dims:
                low, high = self._domain.ranges[name]
                swept = len({dict(shape)[name] for shape in self._tried}) > high - low
                if not swept and sum(a.is_single_size and name in a.term.dims for a in formula.atoms) > 1:
                    raise _NoCondition(f"it shows at scattered sizes of {name}, and not all were tried")
        if formula is None and self._failing.values:
            return ConditionResult(None)  # Its values alone decide.
        first = self._domain.dynamic[0]
        text = str(formula) if formula else f"{first} >= {self._domain.lowest[first]}"
        note = None if complete else "the condition is right at every shape tried; the ranges hold more"
        return ConditionResult(text, formula.dims if formula else (), note)


class Challenges:
    """Draws the points of a domain at which a proposed condition is most likely to be wrong."""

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
        sizes = itertools.product(*(range(lowest[name], lowest[name] + _CORNER_SIZES) for name in names))
        each = ({**lowest, **dict(zip(names, row, strict=True))} for row in sizes)
        yield from self._inside(itertools.islice(each, _MOST_CORNERS))

    def anywhere(self, count: int) -> Iterator[Point]:
        yield from filter(None, (self._domain.nearest(self._random()) for _ in range(count)))

    def moved(self, points: Sequence[Point], count: int, constants: Sequence[int] = ()) -> Iterator[Point]:
        """Each differs from a known point in one dim, which shows whether that dim matters there."""

        def move(point: Point) -> Point:
            name = self._rng.choice(self._domain.dynamic)
            step = self._rng.choice([1, *constants[:MOST_CONSTANTS]]) * self._rng.choice([1, -1])
            sizes = [self._size(name), self._size(name), point[name] + step, self._domain.lowest[name]]
            return {**point, name: self._rng.choice(sizes)}

        yield from self._inside(move(self._rng.choice(points)) for _ in range(count if points else 0))

    def boundary(self, formula: Formula, known: Sequence[Point], count: int) -> Iterator[Point]:
        """Pairs of neighbours between which the formula changes its value."""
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
        parts = [np.arange(size - _NEAR_CONSTANT, size + _NEAR_CONSTANT) for size in near]
        return np.unique(np.clip(np.concatenate(parts), low, high))

    def _random(self) -> Point:
        return {name: self._size(name) for name in self._domain.ranges}

    def _size(self, name: str) -> int:
        low, high = self._domain.ranges[name]
        if self._rng.random() < _SMALL_SHARE:
            high = min(high, low + _SMALL_SPAN)
        return self._rng.randint(low, high)

    def _inside(self, points: Iterable[Point]) -> Iterator[Point]:
        return (point for point in points if point in self._domain)
