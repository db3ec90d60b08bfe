"""Compare a fresh result with the recorded one."""

import enum

from everyshape.results.platforms import differ
from everyshape.results.result import Result

_MUST_MATCH = ("torch", "onnxscript", "runtime", "after")
# Other vector instructions add in another order, which moves an error by a few times the measured noise at most.
_TIMES_THE_NOISE = 10


class RecordMatch(enum.Enum):
    """How a fresh result compares with the recorded one."""

    SAME = "as recorded"
    NO_RECORD = "no record"
    NOT_RUN = "not run"
    ELSEWHERE = "recorded otherwise on another platform"
    NEW = "new finding"
    FIXED = "fixed: update the record"
    CHANGED = "changed: update the record"

    @property
    def is_change(self) -> bool:
        return self in (RecordMatch.NEW, RecordMatch.FIXED, RecordMatch.CHANGED)


def same_versions(a: Result, b: Result) -> bool:
    return all(a.versions.get(name) == b.versions.get(name) for name in _MUST_MATCH)


def differ_by_platform(a: Result, b: Result) -> bool:
    """Whether the platforms alone may be why two verdicts differ.

    Another system or processor family has another build of the runtime, which may do anything but stop an export.
    Other vector instructions can only take a pass to a mismatch of the size of rounding.
    """
    if "export" in (a.stage, b.stage):
        return False
    is_rounding = any(one.status == "pass" and _is_marginal(other) for one, other in ((a, b), (b, a)))
    return differ(a.platform, b.platform, with_vectors=is_rounding)


def _is_marginal(result: Result) -> bool:
    error, allowed = (
        (result.difference["error"], result.difference["allowed"]) if result.difference else (None, None)
    )
    return error is not None and allowed is not None and error <= _TIMES_THE_NOISE * allowed


def match_record(result: Result, recorded: Result | None) -> RecordMatch:
    """Compare a result with the record: by status and stage, and only where the versions are the same."""
    if result.status == "skip" or result.unfinished:
        return RecordMatch.NOT_RUN
    if recorded is None or recorded.status == "skip" or not same_versions(result, recorded):
        return RecordMatch.NO_RECORD
    if result.verdict == recorded.verdict:
        return RecordMatch.SAME
    if result.status != "invalid" and differ_by_platform(result, recorded):
        return RecordMatch.ELSEWHERE
    if result.is_finding and not recorded.is_finding:
        return RecordMatch.NEW
    return RecordMatch.FIXED if recorded.is_finding and result.status == "pass" else RecordMatch.CHANGED
