"""How a fresh result stands against the record."""

import enum

from everyshape.results.result import Result

_MUST_MATCH = ("torch", "onnxscript", "runtime")


class Standing(enum.Enum):
    SAME = "as recorded"
    NO_RECORD = "no record"
    NOT_RUN = "not run"
    NEW = "new finding"
    FIXED = "fixed: update the record"
    CHANGED = "changed: update the record"

    @property
    def is_change(self) -> bool:
        return self in (Standing.NEW, Standing.FIXED, Standing.CHANGED)


def same_versions(a: Result, b: Result) -> bool:
    return all(a.versions.get(name) == b.versions.get(name) for name in _MUST_MATCH)


def standing(result: Result, recorded: Result | None) -> Standing:
    """Only status and stage count, and only where the versions are those of the record."""
    if result.status == "skip":
        return Standing.NOT_RUN
    if recorded is None or recorded.status == "skip" or not same_versions(result, recorded):
        return Standing.NO_RECORD
    if result.verdict == recorded.verdict:
        return Standing.SAME
    if result.is_finding and not recorded.is_finding:
        return Standing.NEW
    return Standing.FIXED if recorded.is_finding and result.status == "pass" else Standing.CHANGED
