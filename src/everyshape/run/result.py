"""Write the evidence and its verdict as a `Result`."""

import collections
from collections.abc import Mapping
from typing import Any

from everyshape.evidence import (
    BadReference,
    Described,
    Evidence,
    Failed,
    Gap,
    Missing,
    Note,
    Skipped,
    Smallest,
    Tried,
)
from everyshape.results.result import Difference, Key, OtherFailure, Result, Shapes
from everyshape.search.probe import Shape
from everyshape.search.trials import FAILURES, Kind
from everyshape.verdict import DECISIVE, verdict

# A pass lists these gaps as what went uncompared. The others are notes.
_OF_OUTPUTS = (Missing.SILENT_OUTPUT, Missing.IGNORED, Missing.MODEL_OUTPUT, Missing.TIES)
# JSON has no infinity.
_LARGEST_FLOAT = 1e308


def result_of(key: Key, evidence: Evidence) -> Result:
    decided = verdict(evidence)
    fields: dict[str, Any] = key.target.as_fields()
    for described in evidence.all(Described):
        fields.update(described.fields)
    if trouble := evidence.first(Failed) or evidence.first(Skipped) or evidence.first(BadReference):
        fields["transient"] = trouble.transient
    if decided.status == "invalid":
        fields["counterexample"] = evidence.all(BadReference)[0].sizes
    if decided.failure:
        fields.update(_failure_fields(decided.failure, evidence))
    if decided.status == "pass" and "coverage" in fields:
        uncompared = [gap.text for gap in evidence.all(Gap) if gap.kind in _OF_OUTPUTS]
        fields["coverage"] = {**fields["coverage"], "uncompared": uncompared}
    else:
        fields["coverage"] = None
    notes = [text for entry in evidence if (text := _note_of(entry, decided.message))]
    fields.update(status=decided.status, stage=decided.stage, message=decided.message, notes=notes)
    return Result(key.case, key.variant, **fields)


def count_shapes(kinds: Mapping[Shape, Kind]) -> Shapes:
    counts = collections.Counter(kinds.values())
    failed = sum(counts[kind] for kind in FAILURES)
    return Shapes(
        run=counts["pass"] + failed, failed=failed, rejected=counts["rejected"], untried=counts["untried"]
    )


def _note_of(entry: object, message: str | None) -> str | None:
    """What an entry adds to the verdict's own message."""
    if isinstance(entry, BadReference) and entry.reason != message:
        return f"no diagnosis: {entry.reason}"
    if isinstance(entry, Gap) and entry.kind in DECISIVE:
        return entry.text if entry.text != message else None
    if isinstance(entry, Note) or (isinstance(entry, Gap) and entry.kind not in _OF_OUTPUTS):
        return entry.text
    return None


def _failure_fields(failure: Tried, evidence: Evidence) -> dict[str, Any]:
    outcome, shapes_of = failure.outcome, collections.defaultdict(set)
    for tried in evidence.all(Tried):
        shapes_of[tried.outcome.failure].add(tried.probe.shape)
    others = [
        OtherFailure(
            status="mismatch" if other.outcome.kind == "mismatch" else "fail",
            message=other.outcome.message,
            counterexample=other.probe.sizes,
            shapes=max(1, len(shapes_of[other.outcome.failure])),
        )
        for other in (smallest.tried for smallest in evidence.all(Smallest)[1:])
    ]
    fields = {
        "counterexample": failure.probe.sizes,
        "replay": failure.probe.contents(),
        "other_failures": others,
    }
    if outcome.output:
        error, allowed = _rounded(outcome.error), _rounded(outcome.allowed)
        return {**fields, "difference": Difference(output=outcome.output, error=error, allowed=allowed)}
    return fields


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{min(value, _LARGEST_FLOAT):.3g}")
