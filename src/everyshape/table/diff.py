"""Regressions and fixes between two sets of results, for a terminal or as Markdown."""

import collections
import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from everyshape.report import markup
from everyshape.report.terminal import printable
from everyshape.results.record_match import differ_by_platform
from everyshape.results.result import Key, Result, Target
from everyshape.spec.case import ORIGINAL
from everyshape.table.phrases import count, describe_exports, listed

# GitHub drops a job summary that is larger than 1 MiB.
_MOST_ROWS, _LONGEST_CELL = 200, 400


class Transition(enum.Enum):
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
        return self in (Transition.REGRESSED, Transition.FIXED, Transition.CHANGED)


_TITLES = {
    Transition.REGRESSED: "Regressed",
    Transition.FIXED: "Fixed",
    Transition.CHANGED: "Changed",
    Transition.ELSEWHERE: "Different on another platform",
    Transition.NEW: "New findings",
}


class Pair(NamedTuple):
    """One cell on both sides. At least one side has it."""

    old: Result | None
    new: Result | None

    @property
    def key(self) -> Key:
        return next(result.key for result in (self.new, self.old) if result)

    @property
    def kind(self) -> Transition:
        """What became of it. Only status and stage count. A time-out or a memory kill may be the machine's."""
        old, new = self
        if new is None or new.status == "skip" or new.unfinished:
            return Transition.NOT_RUN
        if old and not old.unfinished and old.verdict == new.verdict:
            return Transition.SAME
        if new.transient:
            return Transition.NOT_RUN
        if old is None or not old.is_firm:
            return Transition.NEW
        if differ_by_platform(old, new):
            return Transition.ELSEWHERE
        if old.status == "pass" and new.is_finding:
            return Transition.REGRESSED
        return Transition.FIXED if old.is_finding and new.status == "pass" else Transition.CHANGED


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


class DiffRow(NamedTuple):
    """One change in words, and the cells that have it."""

    name: str
    where: str
    was: str
    now: str
    pairs: list[Pair]


def changes_text(pairs: Sequence[Pair], old: str, new: str) -> str:
    parts = []
    for title, rows in sections(pairs):
        lines = [f"  {row.name}: {row.where}\n      was {row.was}\n      now {row.now}" for row in rows]
        parts.append("\n".join([title, *lines]))
    if absent := _not_run(pairs):
        parts.append("\n".join(["Not run", *(f"  {where}: {cells}, {why}" for where, cells, why in absent)]))
    return printable("\n\n".join([*parts, f"{old} to {new}: {_summary(pairs)}"]))


def changes_markdown(pairs: Sequence[Pair], old: str, new: str) -> str:
    parts = [f"## {markup.text(old)} to {markup.text(new)}", markup.text(_summary(pairs))]
    tables: list[tuple[str, list[str], Sequence[Sequence[str]]]] = [
        (title, ["case", "target", "was", "now"], [row[:4] for row in rows])
        for title, rows in sections(pairs)
    ]
    if absent := _not_run(pairs):
        tables.append(("Not run", ["target", "cells", "why"], absent))
    for title, headers, rows in tables:
        cells = [[markup.text(cell[:_LONGEST_CELL]) for cell in row] for row in rows[:_MOST_ROWS]]
        parts += [f"### {title}", markup.table(headers, cells)]
        if len(rows) > _MOST_ROWS:
            parts.append(f"And {len(rows) - _MOST_ROWS} more, which the plain output lists.")
    return "\n\n".join(parts) + "\n"


def _summary(pairs: Sequence[Pair]) -> str:
    kinds = collections.Counter(pair.kind for pair in pairs)
    counts = ", ".join(f"{kinds[kind]:,} {kind.value}" for kind in Transition if kinds[kind])
    if not any(kinds[kind] for kind in Transition if kind.is_change):
        return (
            f"{'no change' if kinds[Transition.SAME] else 'no cell has a verdict on both sides'} ({counts})."
        )
    versions = version_changes(pairs)
    return f"{counts}." + (f" Versions that differ: {', '.join(versions)}." if versions else "")


def sections(pairs: Sequence[Pair]) -> Iterator[tuple[str, list[DiffRow]]]:
    """Cells that differ only in exporter or opset share a row."""
    for kind, title in _TITLES.items():
        groups: dict[tuple[str, ...], list[Pair]] = collections.defaultdict(list)
        for pair in pairs:
            if pair.kind is kind and pair.new and (kind is not Transition.NEW or pair.new.status != "pass"):
                case, variant, target = pair.key
                name = case if variant == ORIGINAL else f"{case} ({variant})"
                groups[
                    name, _described(pair.old), _described(pair.new), target.torch, str(target.deployment)
                ].append(pair)
        changes = [
            DiffRow(name, _where([pair.key.target for pair in own]), was, now, own)
            for (name, was, now, *_), own in groups.items()
        ]
        if changes:
            yield title, changes


def _described(result: Result | None) -> str:
    return "not run" if result is None or result.status == "skip" else result.describe()


def _where(targets: Sequence[Target]) -> str:
    return f"torch {targets[0].torch}, {listed(describe_exports(targets))} on {targets[0].deployment}"


def _why_not_run(result: Result | None) -> str:
    if result is None:
        return "no result"
    return "interrupted" if result.unfinished else result.message or "skipped"


def _not_run(pairs: Sequence[Pair]) -> list[tuple[str, str, str]]:
    torches = {pair.new.torch for pair in pairs if pair.new and pair.old and pair.old.torch != pair.new.torch}
    groups: dict[tuple[str, str, str], list[Target]] = collections.defaultdict(list)
    for pair in sorted(
        (p for p in pairs if p.kind is Transition.NOT_RUN), key=lambda p: p.key.target.order()
    ):
        target = pair.key.target._replace(torch=min(torches, default=pair.key.target.torch))
        groups[target.torch, str(target.deployment), _why_not_run(pair.new)].append(target)
    return [(_where(targets), count(len(targets), "cell"), why) for (*_, why), targets in groups.items()]
