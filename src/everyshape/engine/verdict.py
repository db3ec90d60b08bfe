"""From what a search saw to the fields of a result."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from everyshape.engine.informative import count_informative
from everyshape.results.result import EAGER, OtherFailure, Shapes, Status
from everyshape.search.probe import Shape
from everyshape.search.run import SearchResult
from everyshape.search.trials import FAILURES, Kind, Outcome, Trials
from everyshape.spec.domain import format_sizes

_MOST_GAPS = 3


def count_shapes(kinds: Mapping[Shape, Kind]) -> Shapes:
    counts = collections.Counter(kinds.values())
    failed = sum(counts[kind] for kind in FAILURES)
    return Shapes(
        run=counts["pass"] + failed, failed=failed, rejected=counts["rejected"], untried=counts["untried"]
    )


def verdict(
    trials: Trials, searched: SearchResult, outputs: Sequence[str] = (), reference: str = EAGER
) -> tuple[Status, dict[str, Any]]:
    """The status and the other fields of a result. `outputs` are the names of those that were compared."""
    counts = count_shapes(searched.shapes)
    shapes = Shapes(
        run=counts["run"],
        failed=counts["failed"],
        rejected=counts["rejected"],
        exhaustive=searched.exhaustive and not counts["untried"],
        untried=counts["untried"],
        generated=searched.generated,
        ties=sum(outcome.ties for outcome in trials.outcomes.values()),
    )
    notes = list(_untried_ranges(trials, searched)) if searched.out_of_time else []
    if not searched.failures:
        emptiness = _why_empty(trials, searched, reference) or _why_uninformative(trials, outputs)
        return "invalid" if emptiness else "pass", {"shapes": shapes, "message": emptiness, "notes": notes}

    probe, *others = searched.failures
    outcome, passing = trials.outcomes[probe], trials.passing_near(probe)
    if not searched.minimal and not outcome.final:
        notes.append("a smaller failing shape may exist: not every lower size was tried")
    shapes_of = collections.defaultdict(set)
    for tried, came_out in trials.outcomes.items():
        if came_out.failed and tried.shape in searched.shapes:
            shapes_of[came_out.failure].add(tried.shape)
    difference = {
        "output": outcome.output,
        "error": _rounded(outcome.error),
        "allowed": _rounded(outcome.allowed),
    }
    return _status(outcome), {
        "stage": None if outcome.kind == "mismatch" else "run",
        "message": outcome.message,
        "counterexample": probe.sizes,
        "shapes": shapes,
        "replay": probe.contents(),
        "nearest_pass": passing[0].sizes if passing else None,
        "difference": difference if outcome.output else None,
        "other_failures": [
            OtherFailure(
                status=_status(trials(other)),
                message=trials(other).message,
                counterexample=other.sizes,
                shapes=max(1, len(shapes_of[trials(other).failure])),
            )
            for other in others
        ],
        "notes": notes,
    }


def _status(outcome: Outcome) -> Status:
    return "mismatch" if outcome.kind == "mismatch" else "fail"


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{min(value, 1e308):.3g}")


def _why_empty(trials: Trials, searched: SearchResult, reference: str) -> str | None:
    """Why agreement at the shapes tried shows nothing about a dynamic export."""
    passed = [dict(shape) for shape, kind in searched.shapes.items() if kind == "pass"]
    uncounted = [(probe, o) for probe, o in trials.outcomes.items() if searched.shapes[probe.shape] != "pass"]
    if not passed:
        reason = next(outcome.message for _, outcome in uncounted if outcome.kind == "untried")
        return f"nothing could be compared: {reason}. Give the inputs values that suit the model, like float32[n]:0..1"
    for name in trials.signature.domain.dynamic:
        only = passed[0][name]
        other = next(((probe, o) for probe, o in uncounted if probe.sizes[name] != only), None)
        if other and all(sizes[name] == only for sizes in passed):
            return (
                f"{reference} works at only one size of {name}, {only}; at {format_sizes(other[0].sizes)}: "
                f"{other[1].message}. Fix the dim ({name}={only}), or describe its sizes with `where`"
            )
    return None


def _why_uninformative(trials: Trials, outputs: Sequence[str]) -> str | None:
    passes = [dict(outcome.constants) for outcome in trials.outcomes.values() if outcome.kind == "pass"]
    # One input alone cannot show whether a single number varies.
    if len(passes) < 2 or not outputs or any(count_informative(name, passes) for name in outputs):
        return None
    return (
        f"nothing was shown: on all {len(passes)} inputs, every output was empty, not finite or the same constant. "
        "Give the inputs values that suit the model, like float32[n]:0..255, or load its trained weights"
    )


def _untried_ranges(trials: Trials, searched: SearchResult) -> Iterator[str]:
    domain, parts = trials.signature.domain, []
    for name in domain.dynamic:
        low, high = domain.ranges[name]
        tried = sorted({low - 1, high + 1, *(dict(shape)[name] for shape in searched.shapes)})
        gaps = [(a + 1, b - 1) for a, b in itertools.pairwise(tried) if b - a > 1]
        widest = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[:_MOST_GAPS])
        spans = ", ".join(f"{a}..{b}" if a < b else str(a) for a, b in widest)
        more = f" and {len(gaps) - _MOST_GAPS} narrower gaps" if len(gaps) > _MOST_GAPS else ""
        parts += [f"{name}={spans}{more}"] if gaps else []
    yield "the time budget ran out; untried: " + (
        "; ".join(parts) or "combinations of the sizes that were tried"
    )
