"""The one place that decides a status. It is a pure function of the evidence."""

from typing import NamedTuple

from everyshape.evidence import (
    BadReference,
    Evidence,
    Failed,
    Gap,
    Missing,
    Skipped,
    Smallest,
    Tried,
    UnsureOrigin,
)
from everyshape.results.result import Stage, Status

# With one of these gaps, agreement says nothing of something that the file will be given. A pass lists the others.
DECISIVE = (
    Missing.END_OF_SEARCH,
    Missing.REFERENCE,
    Missing.DIM_NEVER_VARIED,
    Missing.GRAPH_OUTPUT,
    Missing.INFORMATION,
    Missing.EDGE,
    Missing.SIDE,
)


class Verdict(NamedTuple):
    """A status, its cause in a line, and for a finding on some inputs the `failure` that shows it."""

    status: Status
    message: str | None = None
    stage: Stage | None = None
    failure: Tried | None = None


def verdict(evidence: Evidence) -> Verdict:
    if failed := evidence.first(Failed):
        return Verdict("fail", failed.message, failed.stage)
    if skipped := evidence.first(Skipped):
        return Verdict("skip", skipped.reason)
    if bad := evidence.first(BadReference):
        return Verdict("invalid", bad.reason)
    if failure := _worst_failure(evidence):
        return _finding(failure, evidence)
    return _without_a_finding(evidence)


def _worst_failure(evidence: Evidence) -> Tried | None:
    if smallest := evidence.first(Smallest):
        return smallest.tried
    failures = [tried for tried in evidence.all(Tried) if tried.outcome.failed]
    return min(
        failures, key=lambda tried: (not tried.is_confirmed, tried.outcome.kind != "mismatch"), default=None
    )


def _finding(failure: Tried, evidence: Evidence) -> Verdict:
    message = failure.outcome.message
    if failure.outcome.kind != "mismatch":
        return Verdict("fail", message, "run", failure)
    if not failure.is_confirmed:
        return Verdict("inconclusive", f"this was not yet told from rounding: {message}", failure=failure)
    # Special values, such as zeros, can make two different models agree.
    agrees_somewhere = any(t.outcome.kind == "pass" and not t.probe.values for t in evidence.all(Tried))
    if (unsure := evidence.first(UnsureOrigin)) and not agrees_somewhere:
        return Verdict("inconclusive", f"{message}. {unsure.advice}", failure=failure)
    return Verdict("mismatch", message, failure=failure)


def _without_a_finding(evidence: Evidence) -> Verdict:
    tried, gaps = evidence.all(Tried), [gap for gap in evidence.all(Gap) if gap.kind in DECISIVE]
    if gaps:
        return Verdict("inconclusive", min(gaps, key=lambda gap: DECISIVE.index(gap.kind)).text)
    judged = {each.probe.shape for each in tried if each.outcome.kind == "pass"}
    unjudged = {t.probe.shape: t.outcome.message for t in tried if t.outcome.kind == "untried"}
    reasons = [reason for shape, reason in unjudged.items() if shape not in judged]
    advice = "Give the inputs values that suit the model, with --samples or like --input 'x=float32[n]:0..1'"
    if not judged:
        return Verdict(
            "inconclusive", f"nothing could be compared: {next(iter(reasons), 'no input ran')}. {advice}"
        )
    if len(reasons) > len(judged):
        share = f"{len(reasons)} of {len(reasons) + len(judged)} shapes"
        return Verdict("inconclusive", f"{share} could not be judged: {reasons[0]}. {advice}")
    return Verdict("pass")
