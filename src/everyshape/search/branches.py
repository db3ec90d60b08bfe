"""Shapes at which something that held at the export shape stops holding: a guard, or the test of a branch."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from everyshape.search.cover import Point
from everyshape.spec.domain import Domain
from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression

_MOST_TESTS = 32
_MOST_RUNS = 8
_SOLVER_STEPS = 2500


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
                points += [point] if point and point not in points else []
    return points[1:]


def _where(domain: Domain, near: Mapping[str, int], tests: Sequence[str]) -> Point | None:
    """A point where the tests hold, if the last one is about dims at all."""
    with contextlib.suppress(InputError):
        conditions = [Expression(test) for test in tests]
        moved = conditions[-1].names
        if moved and all(condition.names <= domain.ranges.keys() for condition in conditions):
            narrower = Domain(domain.ranges, [*domain.conditions, *conditions], _SOLVER_STEPS)
            still = [name for name in domain.dynamic if name not in moved]
            return narrower.nearest(near, still) or (narrower.nearest(near) if still else None)
    return None
