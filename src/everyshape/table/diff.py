"""Regressions and fixes between two sets of results, by their causes. `diff` and the site both show these."""

import collections
import enum
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from everyshape.report import markup
from everyshape.report.terminal import printable
from everyshape.results.record_match import differ_by_platform
from everyshape.results.result import Key, Result, Target
from everyshape.spec.case import ORIGINAL
from everyshape.table.known_errors import gist_of
from everyshape.table.phrases import count, describe_exports, listed

# GitHub drops a job summary that is larger than 1 MiB.
_MOST_ROWS, _LONGEST_CELL = 200, 400
_MOST_CASES, _LONGEST_EXAMPLE, _WIDTH = 12, 160, 120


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

    @property
    def ran_on_both(self) -> bool:
        return self not in (Transition.NEW, Transition.NOT_RUN)


class Heading(enum.Enum):
    """Where a change is listed, the worst first."""

    REGRESSED = "Regressed"
    NOW_SILENT = "Errors that become silent wrong answers"
    NOW_A_CRASH = "Faults that become crashes"
    CHANGED = "Changed otherwise"
    ELSEWHERE = "Different on another platform"
    FIXED = "Fixed"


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


class SameCause(NamedTuple):
    """Cells that went from one verdict to another in the same way, with the message of one as an `example`.

    `cases` has the new results under the name of each case or workaround.
    """

    change: str
    example: str
    cases: dict[str, list[Result]]

    @property
    def cells(self) -> int:
        return sum(map(len, self.cases.values()))


def sections(pairs: Sequence[Pair]) -> dict[Heading, list[SameCause]]:
    """The changes under their headings, the most widespread cause first."""
    causes: dict[Heading, dict[object, SameCause]] = {heading: {} for heading in Heading}
    for pair in pairs:
        if pair.old and pair.new and (heading := _heading(pair.kind, pair.new)):
            faulty = pair.old if pair.new.status == "pass" else pair.new
            change, case = f"{pair.old.verdict} to {pair.new.verdict}", pair.new.case
            cause = causes[heading].setdefault(
                (change, _cause(faulty)), SameCause(change, _example(faulty), {})
            )
            name = case if pair.new.variant == ORIGINAL else f"{case} ({pair.new.variant})"
            cause.cases.setdefault(name, []).append(pair.new)
    return {title: sorted(own.values(), key=lambda each: -each.cells) for title, own in causes.items() if own}


def _heading(kind: Transition, new: Result) -> Heading | None:
    if kind is not Transition.CHANGED:
        return Heading.__members__.get(kind.name)
    if new.status == "mismatch":
        return Heading.NOW_SILENT
    return Heading.NOW_A_CRASH if new.is_crash else Heading.CHANGED


def _cause(result: Result) -> object:
    """An error goes by its words. A wrong answer has none, so it goes by what is blamed, or else stands alone."""
    if result.status != "mismatch":
        return gist_of(result.message or "")
    return (result.blame["layer"], result.operation) if result.blame and result.operation else result.case


def _example(result: Result) -> str:
    blamed = f"in {result.operation}: " if result.status == "mismatch" and result.operation else ""
    return textwrap.shorten(blamed + (result.message or ""), _LONGEST_EXAMPLE, placeholder=" ...")


def changes_text(pairs: Sequence[Pair], old: str, new: str, is_whole: bool = False) -> str:
    """Unless it `is_whole`, a cause names its first few cases, and all their targets together."""
    parts = []
    for heading, causes in sections(pairs).items():
        lines = [heading.value]
        for cause in causes:
            lines.append(f"  {cause.change}, {count(cause.cells, 'cell')}: {cause.example}")
            if is_whole:
                lines += (f"      {name}: {_targets(own)}" for name, own in cause.cases.items())
            else:
                lines += _in_short(cause)
        parts.append("\n".join(lines))
    for title, rows in _on_one_side(pairs):
        parts.append("\n".join([title, *(f"  {where}: {cells}, {why}" for where, cells, why in rows)]))
    return printable("\n\n".join([*parts, f"{old} to {new}: {_summary(pairs)}"]))


def _in_short(cause: SameCause) -> list[str]:
    names = list(cause.cases)
    more = f", and {len(names) - _MOST_CASES} more, which --all lists" if len(names) > _MOST_CASES else ""
    where = _targets([result for own in cause.cases.values() for result in own])
    return textwrap.wrap(
        f"{', '.join(names[:_MOST_CASES])}{more}: {where}",
        _WIDTH,
        initial_indent=" " * 6,
        subsequent_indent=" " * 6,
        break_long_words=False,
        break_on_hyphens=False,
    )


def changes_markdown(pairs: Sequence[Pair], old: str, new: str) -> str:
    parts = [f"## {markup.text(old)} to {markup.text(new)}", markup.text(_summary(pairs))]
    tables: list[tuple[str, list[str], Sequence[Sequence[str]]]] = [
        (heading.value, ["change", "such as", "cases", "targets"], list(map(_row, causes)))
        for heading, causes in sections(pairs).items()
    ]
    tables += [(title, ["target", "cells", "note"], rows) for title, rows in _on_one_side(pairs)]
    for title, headers, rows in tables:
        cells = [[markup.text(cell[:_LONGEST_CELL]) for cell in row] for row in rows[:_MOST_ROWS]]
        parts += [f"### {title}", markup.table(headers, cells)]
        if len(rows) > _MOST_ROWS:
            parts.append(f"And {len(rows) - _MOST_ROWS} more, which the plain output lists.")
    return "\n\n".join(parts) + "\n"


def _row(cause: SameCause) -> list[str]:
    results = [result for own in cause.cases.values() for result in own]
    change = f"{cause.change}, {count(cause.cells, 'cell')}"
    return [change, cause.example, ", ".join(cause.cases), _targets(results)]


def _summary(pairs: Sequence[Pair]) -> str:
    kinds = collections.Counter(pair.kind for pair in pairs)
    counts = ", ".join(f"{kinds[kind]:,} {kind.value}" for kind in Transition if kinds[kind])
    if not any(kinds[kind] for kind in Transition if kind.is_change):
        has_both = any(kind.ran_on_both for kind in kinds)
        return f"{'no change' if has_both else 'no cell has a verdict on both sides'} ({counts})."
    versions = version_changes(pairs)
    return f"{counts}." + (f" Versions that differ: {', '.join(versions)}." if versions else "")


def _targets(results: Sequence[Result]) -> str:
    groups: dict[object, list[Target]] = collections.defaultdict(list)
    for target in sorted((result.target for result in results), key=Target.order):
        groups[target.torch, target.deployment].append(target)
    return "; ".join(map(_where, groups.values()))


def _where(targets: Sequence[Target]) -> str:
    return f"torch {targets[0].torch}, {listed(describe_exports(targets))} on {targets[0].deployment}"


def _why_not_run(result: Result | None) -> str:
    if result is None:
        return "no result"
    return "interrupted" if result.unfinished else result.message or "skipped"


def _on_one_side(pairs: Sequence[Pair]) -> Iterator[tuple[str, list[tuple[str, str, str]]]]:
    """Nothing can be said of how these have changed, so they are only counted."""
    torches = {pair.new.torch for pair in pairs if pair.new and pair.old and pair.old.torch != pair.new.torch}
    for kind, title in ((Transition.NEW, "Not run before"), (Transition.NOT_RUN, "Not run")):
        groups: dict[tuple[str, str, str], list[Target]] = collections.defaultdict(list)
        for pair in sorted((p for p in pairs if p.kind is kind), key=lambda p: p.key.target.order()):
            target = pair.key.target._replace(torch=min(torches, default=pair.key.target.torch))
            note = f"now {pair.new.status}" if pair.new and kind is Transition.NEW else _why_not_run(pair.new)
            groups[target.torch, str(target.deployment), note].append(target)
        if groups:
            yield title, [(_where(own), count(len(own), "cell"), note) for (*_, note), own in groups.items()]
