"""Run a plan of probes, and shrink what fails."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from everyshape.search.probe import Probe, Shape
from everyshape.search.recipes import Values
from everyshape.search.shrink import shrink
from everyshape.search.trials import FailureId, Kind, Stopped, Trials

# A mismatch is the worst verdict, and each one costs eager's reruns, so a phase may end after this many.
_ENOUGH_MISMATCHES = 24
# For a model that is slow to run, it ends once they stand for this many multiplications.
_WORK_FOR_MISMATCHES = 4e10
# More distinct failures than this make a report that nobody reads.
_MOST_FAILURES = 6
# Under a time budget, the share of it by which each kind of probe must end, so that every kind gets some.
_SHARE_FOR_EDGES, _SHARE_FOR_SIZES, _SHARE_WITH_VALUES, _SHARE_WITH_DRAWS = 0.3, 0.6, 0.75, 0.85
# In multiplications, where a model's work is known. Each is several seconds on two cores.
_WORK_FOR_VALUES, _WORK_FOR_SHRINKING = 1.2e11, 2e11
_LEAST_SHARE_FOR_SHRINKING = 1 / 8
# Even after a search of one shape, a counterexample is worth making small.
_LEAST_SHRINK_PROBES = 400


class ProbePlan(NamedTuple):
    """The probes of one search in the order of their kinds, which may have `most_shapes` distinct shapes."""

    most_shapes: int
    # The example, and whatever was given to be tried: these always run.
    first: Sequence[Probe]
    # The example's shape with padded masks, and plain draws at the sizes that cover the domain.
    padded: Sequence[Probe]
    covering: Sequence[Probe]
    # Whether those sizes are all that there are.
    is_whole: bool
    other_values: Sequence[Probe]
    drawn: Sequence[Probe]
    # The values that stand for plain draws.
    served: Values = ()
    # What tries the edges, after the first probes; and what goes on to far sizes, after the last.
    try_edges: Callable[[Trials], None] = lambda trials: None
    go_further: Callable[[Trials], None] = lambda trials: None


class SearchResult(NamedTuple):
    """What one search saw."""

    # Before shrinking, whose probes are not counted.
    shapes: dict[Shape, Kind]
    generated: int
    exhaustive: bool
    out_of_time: bool
    # The smallest probe of each distinct failure. The first is the verdict.
    failures: list[Probe]
    minimal: bool


def search(trials: Trials, plan: ProbePlan, seconds: float | None = None) -> SearchResult:
    """Try a plan's probes, and shrink each distinct failure."""
    started, budget, first = time.monotonic(), plan.most_shapes, plan.first
    drawn, trials.served = sorted(plan.drawn, key=trials.order), plan.served
    seen: set[Shape] = set()
    example_work = trials.estimate.at(trials.signature.example)

    def run(probes: Iterable[Probe], share: float | None, enough: float) -> bool:
        """Whether it got through in its share of the time."""
        trials.deadline = None if seconds is None or share is None else started + share * seconds
        allowed, planned = [], set(seen)
        for probe in probes:
            if probe.shape in planned or len(planned) < max(budget, len(first)):
                allowed.append(probe)
                planned.add(probe.shape)
        mismatches = 0
        with contextlib.suppress(Stopped):
            for probe, outcome in zip(allowed, trials.each(allowed), strict=True):
                seen.add(probe.shape)
                mismatches += outcome.kind == "mismatch"
                if mismatches >= enough or (mismatches and mismatches * example_work > _WORK_FOR_MISMATCHES):
                    break
            return True
        return trials.ended

    run(first, None, math.inf)
    trials.deadline = None if seconds is None else started + _SHARE_FOR_EDGES * seconds
    with contextlib.suppress(Stopped):
        plan.try_edges(trials)
    covering = [*plan.padded, *plan.covering]
    covered = run(covering, _SHARE_FOR_SIZES, math.inf if plan.is_whole else _ENOUGH_MISMATCHES)
    # Once plain draws have shown a wrong answer, other values could only confuse its picture.
    if any(outcome.kind == "mismatch" for outcome in trials.outcomes.values()):
        drawn = list(dict.fromkeys(replace(probe, values=plan.served) for probe in drawn))
    else:
        # A noisy model is owed as many values as any other.
        with trials.limited(max(_WORK_FOR_VALUES, example_work), counts_reruns=False):
            run(plan.other_values, _SHARE_WITH_VALUES, _ENOUGH_MISMATCHES)
    run(drawn, _SHARE_WITH_DRAWS, _ENOUGH_MISMATCHES // 3)
    if not covered and not any(outcome.failed for outcome in trials.outcomes.values()):
        covered = run(covering, 1.0, _ENOUGH_MISMATCHES)
    trials.deadline = None if seconds is None else started + seconds
    with contextlib.suppress(Stopped):
        plan.go_further(trials)
    shapes = trials.by_shape()
    generated = sum(probe in trials.outcomes for probe in drawn)
    exhaustive = plan.is_whole and all(probe.shape in shapes for probe in plan.covering)

    trials.deadline = (
        None
        if seconds is None
        else max(started + seconds, time.monotonic() + seconds * _LEAST_SHARE_FOR_SHRINKING)
    )
    failures, minimal = smallest_failures(trials, plan)
    trials.deadline = None
    return SearchResult(shapes, generated, exhaustive, not covered, failures, minimal)


def smallest_failures(trials: Trials, plan: ProbePlan) -> tuple[list[Probe], bool]:
    """The smallest probe of each distinct failure, mismatches first; and whether the first is proven minimal."""
    with trials.limited(_WORK_FOR_SHRINKING):
        return _shrink_each(trials, reach=max(2 * plan.most_shapes, _LEAST_SHRINK_PROBES))


def _shrink_each(trials: Trials, reach: int) -> tuple[list[Probe], bool]:
    def rank(probe: Probe) -> tuple[object, ...]:
        outcome = trials.outcomes[probe]
        doubts = outcome.failure in slight, outcome.is_marginal
        return outcome.kind != "mismatch", *doubts, bool(probe.values), trials.order(probe)

    def priority(probe: Probe) -> tuple[object, ...]:
        """Where there are too many failures to keep, each kind still gets one."""
        return trials.outcomes[probe].kind in kinds, rank(probe)

    failed = [outcome for outcome in trials.outcomes.values() if outcome.failed]
    slight = {outcome.failure for outcome in failed} - {
        outcome.failure for outcome in failed if not outcome.slight
    }
    smallest: dict[FailureId | None, tuple[Probe, bool]] = {}
    kinds: set[Kind] = set()
    # Shrinking one failure can turn up another, so look again after each.
    while others := [p for p, o in trials.outcomes.items() if o.failed and o.failure not in smallest]:
        full = len(smallest) >= _MOST_FAILURES
        start = min(others, key=priority if full else rank)
        if full and trials.outcomes[start].kind in kinds:
            break
        smallest[trials.outcomes[start].failure] = shrink(trials, start, reach)
        kinds.add(trials.outcomes[start].kind)
    ranked = sorted(smallest.values(), key=lambda shrunk: rank(shrunk[0]))
    return [probe for probe, _ in ranked], not ranked or ranked[0][1]
