"""Regressions and fixes between two sets of results."""

import enum
from collections.abc import Iterable
from typing import Any, NamedTuple

from everyshape.results.record_match import differ_by_platform
from everyshape.results.result import Key, Result


class Kind(enum.Enum):
    """What became of a cell between two runs."""

    REGRESSED = "regressed"
    FIXED = "fixed"
    CHANGED = "changed"
    ELSEWHERE = "different on another platform"
    SAME = "unchanged"
    NEW = "with no earlier verdict"
    NOT_RUN = "not run"

    @property
    def is_change(self) -> bool:
        return self in (Kind.REGRESSED, Kind.FIXED, Kind.CHANGED)


class Pair(NamedTuple):
    """One cell on both sides. At least one side has it."""

    old: Result | None
    new: Result | None

    @property
    def key(self) -> Key:
        return next(result.key for result in (self.new, self.old) if result)

    @property
    def kind(self) -> Kind:
        """What became of it. Only status and stage count. A time-out or a memory kill may be the machine's."""
        old, new = self
        if new is None or new.status == "skip":
            return Kind.NOT_RUN
        if old and old.verdict == new.verdict:
            return Kind.SAME
        if new.transient:
            return Kind.NOT_RUN
        if old is None or old.status == "skip" or old.transient:
            return Kind.NEW
        if differ_by_platform(old, new):
            return Kind.ELSEWHERE
        if old.status == "pass" and new.is_finding:
            return Kind.REGRESSED
        return Kind.FIXED if old.is_finding and new.status == "pass" else Kind.CHANGED


def diff(old: Iterable[Result], new: Iterable[Result], **renamed: Any) -> list[Pair]:
    """Every cell of either side, in order. To compare two versions, give the new side's fields of `Target`."""
    before = {r.key._replace(target=r.target._replace(**renamed)): r for r in old}
    after = {result.key: result for result in new}
    return [Pair(before.get(key), after.get(key)) for key in sorted({*before, *after}, key=Key.order)]


def version_changes(pairs: Iterable[Pair]) -> list[str]:
    """The packages that differ between the sides of the cells that changed, such as "onnxscript 0.5 to 0.7"."""
    changes = {
        f"{new.runtime if name == 'runtime' else name} {version} to {new.versions[name]}"
        for old, new in (pair for pair in pairs if pair.kind.is_change)
        if old and new
        for name, version in old.versions.items()
        if new.versions.get(name, version) != version
    }
    return sorted(changes)
