"""A condition from the edges of the model: where a finding begins at them, few runs confirm it."""

import collections
import contextlib
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from everyshape.diagnose.condition import ConditionResult
from everyshape.plan.edges import Edge, EdgeKind
from everyshape.protocol.place import Place
from everyshape.search.lines import Line, Point
from everyshape.search.probe import Probe
from everyshape.search.trials import FAILURES, Stopped, Trials
from everyshape.spec.expression import Expression, negated

# Points on each side of a threshold that must bear it out, beside the two neighbours that show it.
_CHALLENGES = 3
# From this many multiplications a run on, one has to do.
_SLOW_WORK = 1e9
# Failures that no edge accounts for are each traced to a threshold of their own, up to this many.
_MOST_BISECTED = 6
# A test of more characters reads worse than no condition.
_LONGEST_TEST = 200
# Beyond a threshold, some values may agree by chance, as where nothing is detected. Such a shape gets the first number
# of other draws, as long as there is one such shape to the second number of failing ones.
_OTHER_DRAWS, _FAILURES_PER_CHANCE = 12, 3


class Threshold(NamedTuple):
    """Two neighbours on a line between which a failure begins, and the `text` of the side that fails."""

    text: str
    line: Line
    passing: Point
    failing: Point
    place: Place


def find_thresholds(
    trials: Trials, failing: Probe, edges: Sequence[Edge], may_bisect: bool
) -> tuple[ConditionResult, Place] | None:
    """A condition, and the model's line behind the counterexample. None where thresholds do not account for all."""
    # A test on several dims may hold at a failing shape by coincidence. Each dim's own sizes are then tried.
    bare = [replace(edge, condition=None) for edge in edges]
    has_joint_tests = any(edge.condition and len(Expression(edge.condition).names) > 1 for edge in edges)
    with contextlib.suppress(Stopped):
        for each_try in (edges, bare) if has_joint_tests else (edges,):
            found = _Thresholds(trials, failing).find(each_try, may_bisect)
            condition = " or ".join(sorted(_widest([each.text for each in found])))
            condition = re.sub(r"\b(\w+) < (\d+) or \1 > \2\b", r"\1 != \2", condition)
            if found and bears_out(condition, trials, failing):
                dims = [name for name in trials.domain.dynamic if name in Expression(condition).names]
                place = next(each.place for each in found if Expression(each.text).holds(failing.sizes))
                note = "the condition is right at every shape tried; the ranges hold more"
                return ConditionResult(condition, dims, note), place
    return None


def _widest(texts: Sequence[str]) -> Iterator[str]:
    """Of `t > 5` and `t > 6`, the first says it all."""
    bounds: dict[tuple[str, str], list[int]] = collections.defaultdict(list)
    for text in texts:
        if plain := re.fullmatch(r"(\w+) ([<>]) (\d+)", text):
            bounds[plain[1], plain[2]].append(int(plain[3]))
        else:
            yield text
    for (dim, sign), sizes in bounds.items():
        yield f"{dim} {sign} {min(sizes) if sign == '>' else max(sizes)}"


def bears_out(condition: str, trials: Trials, failing: Probe) -> bool:
    """Whether it holds at every shape that has failed, and at none that passes with every draw. Raises Stopped."""
    expression = Expression(condition)
    if not all(expression.holds(probe.sizes) for probe, each in trials.outcomes.items() if each.failed):
        return False
    return _fails_throughout(expression, trials, failing)


def _fails_throughout(expression: Expression, trials: Trials, failing: Probe) -> bool:
    failed = {probe.shape for probe, each in trials.outcomes.items() if each.failed}
    passed = {
        p.shape for p, each in trials.outcomes.items() if each.kind == "pass" and p.values == failing.values
    }
    inside = sorted(shape for shape in passed - failed if expression.holds(dict(shape)))
    if len(inside) * _FAILURES_PER_CHANCE > len(failed):
        return False
    draws = range(failing.seed + 1, failing.seed + 1 + _OTHER_DRAWS)
    return all(
        any(trials(replace(failing, shape=shape, seed=seed)).failed for seed in draws) for shape in inside
    )


class _Thresholds:
    """The search for the thresholds of one finding."""

    def __init__(self, trials: Trials, failing: Probe) -> None:
        self._trials, self._failing, self._found = trials, failing, list[Threshold]()

    def find(self, edges: Sequence[Edge], may_bisect: bool) -> list[Threshold]:
        # The nearest edges first: once a threshold is known, those behind it need no run.
        def remoteness(edge: Edge) -> int:
            return abs(edge.after[edge.line.lead] - self._trials.signature.example[edge.line.lead])

        for edge in sorted((edge for edge in edges if edge.kind is not EdgeKind.LIMIT), key=remoteness):
            if not self._is_covered(edge.after):
                with contextlib.suppress(Stopped):
                    self._add(edge.line, edge.before, edge.after, edge)
        if may_bisect or self._found:
            self._try_the_ends()
        for _ in range(_MOST_BISECTED if may_bisect else 0):
            left = [
                p.sizes
                for p, each in self._trials.outcomes.items()
                if each.failed and not self._is_covered(p.sizes)
            ]
            if not left or not self._bisect(min(left, key=self._trials.signature.order)):
                break
        for threshold in self._found:
            self._challenge(threshold)
        return self._found

    def _add(self, line: Line, before: Point, after: Point, edge: Edge | None = None) -> bool:
        """Keep the first wording of what lies beyond two neighbours that fits the shapes tried so far."""
        lead, is_upward = line.lead, after[line.lead] > before[line.lead]
        texts = [f"{lead} > {before[lead]}" if is_upward else f"{lead} < {before[lead]}"]
        if edge and edge.condition and len(negation := negated(edge.condition)) <= _LONGEST_TEST:
            # The test says more where it is about several dims, or about single sizes.
            texts.insert(len(Expression(negation).names) < 2, negation)
        fitting = (text for text in texts if _fails_throughout(Expression(text), self._trials, self._failing))
        if (text := next(fitting, None)) is None or self._fails(before):
            return False
        self._fails(after)
        is_borne_out = _fails_throughout(Expression(text), self._trials, self._failing)
        if not is_borne_out or self._trials.by_shape()[tuple(after.items())] not in FAILURES:
            return False
        self._found.append(Threshold(text, line, before, after, edge.place if edge else Place()))
        return True

    def _try_the_ends(self) -> None:
        """Move each dim alone to both of its ends, since one threshold hides another wherever both are crossed."""
        domain, example = self._trials.domain, self._trials.signature.example
        for dim in domain.dynamic:
            highest = min(
                domain.highest[dim], max(self._trials.signature.domain.highest[dim], 2 * example[dim])
            )
            for point in map(Line(domain, example, dim).at, (domain.lowest[dim], highest)):
                if point and not self._is_covered(point):
                    self._fails(point)

    def _bisect(self, point: Point) -> bool:
        """Look for a threshold along each dim that makes this failure alone, or without which it goes."""
        example = self._trials.signature.example
        moved = [dim for dim in self._trials.domain.dynamic if point[dim] != example[dim]]
        for line in (Line(self._trials.domain, base, dim) for base in (example, point) for dim in moved):
            start, end = line.at(example[line.lead]), line.at(point[line.lead])
            if (
                start
                and end
                and not self._is_covered(end)
                and self._fails(end)
                and self._outcome_is(start, "pass")
            ):
                on_it = (
                    p.sizes for p in self._trials.outcomes if {**p.sizes, line.lead: end[line.lead]} == end
                )
                if self._add(
                    line, *line.bisect(start, end, self._fails, [sizes[line.lead] for sizes in on_it])
                ):
                    return True
        return False

    def _challenge(self, threshold: Threshold) -> None:
        """Try sizes on both sides, the other dims as in the example, and other values."""
        rng, lead, example = (
            random.Random(self._failing.seed),
            threshold.line.lead,
            self._trials.signature.example,
        )
        inside, outside = threshold.passing[lead], threshold.failing[lead]
        count = 1 if self._trials.estimate.at(example) > _SLOW_WORK else _CHALLENGES
        sizes = [rng.randint(*sorted([inside, example[lead]])) for _ in range(count)]
        beyond = outside + outside // 4 if outside > inside else self._trials.domain.lowest[lead]
        sizes += [rng.randint(*sorted([outside, beyond])) for _ in range(count)]
        points = [*map(threshold.line.at, sizes)]
        if threshold.line.base != example:
            points += map(replace(threshold.line, base=example).at, (inside, outside))
        for point in filter(None, points):
            with contextlib.suppress(Stopped):
                self._trials(replace(self._failing.resized(point), seed=rng.randrange(2**31)))

    def _is_covered(self, point: Point) -> bool:
        return any(Expression(each.text).holds(point) for each in self._found)

    def _fails(self, point: Point) -> bool:
        return self._trials(self._failing.resized(point)).failed

    def _outcome_is(self, point: Point, kind: str) -> bool:
        return self._trials(self._failing.resized(point)).kind == kind
