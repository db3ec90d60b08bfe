"""Shapes at which something that held at the export shape stops holding: a guard, or the test of a branch."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from everyshape.search.cover import Point
from everyshape.spec.domain import Domain
from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression

# These three bound the time spent before the search starts. Higher limits would reach more deeply nested branches.
# Tests that are solved for each path.
_MOST_TESTS = 32
# Traced runs of the model, each of which gives one path.
_MOST_RUNS = 8
# Steps of the solver for each test, far fewer than a domain's default.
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
