"""Compare a fresh result with the recorded one."""

import enum

from everyshape.results.platforms import may_differ
from everyshape.results.result import Result

_MUST_MATCH = ("torch", "onnxscript", "runtime", "after")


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
    """Whether two verdicts come from platforms that differ enough to explain the difference."""
    in_values = any(result.difference and result.difference["error"] is not None for result in (a, b))
    return may_differ(a.platform, b.platform, in_values)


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
