"""The systematic search: the whole domain, or else the shapes where faults are likely, such as past a branch."""

import contextlib
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from everyshape.search.lines import Point
from everyshape.search.probe import Probe
from everyshape.search.recipes import Classes, ValueHints
from everyshape.spec.domain import Domain
from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression
from everyshape.spec.signature import Signature

# All the corners of five dims. More dims have too many, so a sample is taken.
_MOST_CORNERS = 32
# Each kind of point gets at most one in so many of the shapes, so that no kind crowds out the rest.
_BOUNDARY_DIVISOR = 4
_CONSTANT_DIVISOR = 6
_SPECIAL_DIVISOR = 4
# Where whole sweeps do not fit, these divide what is left, and keep half of it for sizes spread over the ranges.
_SHORT_SWEEP_DIVISOR = 3
_SHORT_SPECIAL_DIVISOR = 6
# A tight `where` can send every candidate to the same few points, so only so many candidates are looked at.
_CANDIDATES_PER_POINT = 20
_SPARE_CANDIDATES = 100
# From 32 up to the largest size. The sweeps reach the smaller ones.
_POWERS_OF_TWO = tuple(2**n for n in range(5, 31))
# A range with this many sizes for each one wanted seldom gives a repeat, so its unseen sizes are not listed.
_SPARSE_RANGE = 100
# Relations between two dims use the model's smallest constants, and each is drawn a few times. More of either would
# take shapes from the other kinds of point.
_CONSTANTS_IN_RELATIONS = 8
_DRAWS_PER_RELATION = 3
# Multiples of a constant, with an offset: both sides of the second multiple in the range, and the third.
_MULTIPLES_AND_OFFSETS = ((2, 0), (2, 1), (3, 0), (2, -1))

# The next three bound the time spent on branches. Higher limits would reach more deeply nested ones.
# Tests that are solved for each path.
_MOST_TESTS = 32
# Traced runs of the model, each of which gives one path.
_MOST_RUNS = 8
# Steps of the solver for each test, far fewer than a domain's default.
_SOLVER_STEPS = 2500


@dataclass(frozen=True)
class Hints:
    """What is known of where a graph may be wrong."""

    # Sizes at which the exporter cut a dim's range.
    bounds: Mapping[str, Sequence[int]] = field(default_factory=dict)
    # Numbers in the model and its guards.
    constants: Sequence[int] = ()
    # Points that break a guard, or take a branch the other way.
    points: Sequence[Point] = ()
    # The classes of values to try beside plain draws, by name.
    classes: Classes = field(default_factory=dict)
    # What the model says of values, or None where the search is to draw only plain ones.
    values: ValueHints | None = None
    # Whether the model is so slow to run that other values are not worth trying at large shapes.
    is_costly: bool = False
    # Real inputs, each at its own size.
    samples: Sequence[Probe] = ()


def cover(signature: Signature, budget: int, seed: int, hints: Hints) -> tuple[list[Point], bool]:
    """At most `budget` points, and whether they are all there are. Boundaries come first. Both groups ascend."""
    plan = _Plan(signature, random.Random(seed))
    whole = signature.domain.points(budget)
    likeliest = _alternate([hints.points, plan.corners(), plan.beside(hints.bounds)])
    plan.add(likeliest, max(budget // _BOUNDARY_DIVISOR, min(budget, 2)))
    boundaries = len(plan.points)
    if whole is not None:
        plan.add(whole, budget)
    else:
        constants = dict.fromkeys(signature.domain.dynamic, hints.constants)
        plan.add(plan.beside(constants), budget // _CONSTANT_DIVISOR)
        plan.sweep(budget, plan.special(hints.constants))
        plan.add(plan.unseen(budget - len(plan.points)), budget - len(plan.points))
    points = list(plan.points.values())
    first = sorted(points[:boundaries], key=signature.order)
    rest = sorted(points[boundaries:], key=signature.order)
    return first + rest, whole is not None


def _alternate(sources: Iterable[Iterable[Point | None]]) -> Iterator[Point | None]:
    return itertools.chain.from_iterable(itertools.zip_longest(*sources))


class _Plan:
    """The points chosen so far, and the ways to propose more."""

    def __init__(self, signature: Signature, rng: random.Random) -> None:
        self.points: dict[tuple[int, ...], Point] = {}
        self._domain, self._example, self._rng = signature.domain, signature.example, rng
        self._spans = {
            name: range(self._domain.lowest[name], self._domain.highest[name] + 1)
            for name in self._domain.dynamic
        }

    def add(self, points: Iterable[Point | None], most: int) -> None:
        target = len(self.points) + most
        for point in itertools.islice(points, _CANDIDATES_PER_POINT * most + _SPARE_CANDIDATES):
            if len(self.points) >= target:
                return
            if point is not None:
                self.points.setdefault(tuple(point.values()), point)

    def corners(self) -> Iterator[Point | None]:
        lowest, highest = self._domain.lowest, self._domain.highest
        yield self._domain.nearest(lowest)
        yield self._domain.nearest(highest)
        for name, span in self._spans.items():
            yield from (self._move({name: size}) for size in (span[0], span[1], span[-1]))
        dims = self._domain.dynamic
        choices: Sequence[int] = range(2 ** len(dims))
        if len(choices) > _MOST_CORNERS:
            choices = self._rng.sample(choices, _MOST_CORNERS)
        for choice in choices:
            high = {name: highest[name] for bit, name in enumerate(dims) if choice >> bit & 1}
            yield self._domain.nearest({**lowest, **high})

    def beside(self, sizes: Mapping[str, Sequence[int]]) -> Iterator[Point | None]:
        """Each size and its neighbours. Large sizes come first: the sweeps reach the small ones anyway."""
        each = (
            [
                self._move({name: size + step})
                for size in sorted(set(near), reverse=True)
                for step in (0, 1, -1)
            ]
            for name, near in sizes.items()
        )
        return _alternate(filter(None, points) for points in each)

    def special(self, constants: Sequence[int]) -> Iterator[Point | None]:
        """Relations between dims, multiples of the model's constants, and powers of two."""
        powers = self.beside(dict.fromkeys(self._spans, _POWERS_OF_TWO))
        sources = [self._relations(constants), self._multiples(constants), powers]
        return _alternate(filter(None, source) for source in sources)

    def sweep(self, budget: int, special: Iterable[Point | None]) -> None:
        """Each dim from its lowest size up, with the others at the export shape; then the special points."""
        room = budget - len(self.points)
        needed = sum(len(span) for span in self._spans.values())
        sweeps = _alternate(self._along(name) for name in self._spans)
        if needed <= room:
            self.add(sweeps, room)
            self.add(special, min(budget - len(self.points), budget // _SPECIAL_DIVISOR))
        else:
            self.add(sweeps, room // _SHORT_SWEEP_DIVISOR)
            self.add(special, room // _SHORT_SPECIAL_DIVISOR)

    def unseen(self, count: int) -> Iterator[Point | None]:
        """Move all dims at once, each over sizes that it has not had yet, spread evenly over its range."""
        while count > 0:
            columns = {name: self._spread(name, count) for name in self._spans}
            for row in range(count):
                yield self._domain.nearest(
                    {**self._example, **{n: sizes[row] for n, sizes in columns.items()}}
                )

    def _along(self, name: str) -> Iterator[Point | None]:
        return (self._move({name: size}) for size in self._spans[name])

    def _spread(self, name: str, count: int) -> list[int]:
        span, seen = self._spans[name], {point[name] for point in self.points.values()}
        fresh = span if len(span) > _SPARSE_RANGE * count else [size for size in span if size not in seen]
        if len(fresh) <= count:
            sizes = [*fresh, *self._rng.choices(span, k=count - len(fresh))]
        else:
            sizes = [
                fresh[self._rng.randrange(i * len(fresh) // count, (i + 1) * len(fresh) // count)]
                for i in range(count)
            ]
        self._rng.shuffle(sizes)
        return sizes

    def _relations(self, constants: Sequence[int]) -> Iterator[Point | None]:
        """Points on lines `b == slope * a + offset`, for each pair of dims."""
        numbers = sorted(set(constants))[:_CONSTANTS_IN_RELATIONS]
        lines = [(1, 0), (2, 0), (1, 1), *((n, 0) for n in numbers), *((1, n) for n in numbers), (3, 0)]
        for _, (slope, offset) in itertools.product(range(_DRAWS_PER_RELATION), dict.fromkeys(lines)):
            for a, b in itertools.permutations(self._spans, 2):
                low = max(self._spans[a][0], -((offset - self._spans[b][0]) // slope))
                high = min(self._spans[a][-1], (self._spans[b][-1] - offset) // slope)
                if low <= high:
                    size = self._rng.randint(low, high)
                    yield self._move({a: size, b: slope * size + offset})

    def _multiples(self, constants: Sequence[int]) -> Iterator[Point | None]:
        for times, step in _MULTIPLES_AND_OFFSETS:
            for constant, name in itertools.product(sorted(set(constants), reverse=True), self._spans):
                yield self._move({name: (self._spans[name][0] // constant + times) * constant + step})

    def _move(self, sizes: Point) -> Point | None:
        return self._domain.nearest({**self._example, **sizes}, hold=list(sizes))


def breaking(domain: Domain, near: Mapping[str, int], tests: Sequence[str]) -> Iterator[Point]:
    """For each test that can fail in the domain, a point close to `near` where it does."""
    for test in tests[:_MOST_TESTS]:
        if point := _where(domain, near, [f"not ({test})"]):
            yield point


def other_paths(domain: Domain, start: Point, tests_at: Callable[[Point], Sequence[str]]) -> list[Point]:
    """Points that take the other side of each branch, and then of the branches that only those reach."""
    points, seen = [start], set()
    for index in range(_MOST_RUNS):
        if index == len(points):
            break
        path = tests_at(points[index])[:_MOST_TESTS]
        for depth, test in enumerate(path):
            if (bare := test.removeprefix("not ").strip("()")) not in seen:
                seen.add(bare)
                # The earlier tests must hold, or this one may not be reached.
                point = _where(domain, points[index], [*path[:depth], f"not ({test})"])
                if point and point not in points:
                    points.append(point)
    return points[1:]


def _where(domain: Domain, near: Mapping[str, int], tests: Sequence[str]) -> Point | None:
    """A point where the tests hold, if the last one is about dims at all."""
    with contextlib.suppress(InputError):
        conditions = [Expression(test) for test in tests]
        moved = conditions[-1].names
        if moved and all(condition.names <= domain.ranges.keys() for condition in conditions):
            narrower = Domain(domain.ranges, [*domain.conditions, *conditions], _SOLVER_STEPS)
            still = [name for name in domain.dynamic if name not in moved]
            point = narrower.nearest(near, still)
            if point is None and still:
                return narrower.nearest(near)
            return point
    return None
