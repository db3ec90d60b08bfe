"""A diff for a terminal, or as Markdown for a CI job's summary."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from everyshape.report import markup
from everyshape.report.phrases import count, describe_exports, listed
from everyshape.report.terminal import printable
from everyshape.results.diff import Kind, Pair, version_changes
from everyshape.results.result import Result, Target
from everyshape.spec.case import ORIGINAL

# GitHub drops a job summary that is larger than 1 MiB.
_MOST_ROWS = 200
_TITLES = {
    Kind.REGRESSED: "Regressed",
    Kind.FIXED: "Fixed",
    Kind.CHANGED: "Changed",
    Kind.ELSEWHERE: "Different on another platform",
    Kind.NEW: "New findings",
}


class Change(NamedTuple):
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
        cells = [[markup.text(cell[:400]) for cell in row] for row in rows[:_MOST_ROWS]]
        parts += [f"### {title}", markup.table(headers, cells)]
        if len(rows) > _MOST_ROWS:
            parts.append(f"And {len(rows) - _MOST_ROWS} more, which the plain output lists.")
    return "\n\n".join(parts) + "\n"


def _summary(pairs: Sequence[Pair]) -> str:
    kinds = collections.Counter(pair.kind for pair in pairs)
    counts = ", ".join(f"{kinds[kind]:,} {kind.value}" for kind in Kind if kinds[kind])
    if not any(kinds[kind] for kind in Kind if kind.is_change):
        return f"{'no change' if kinds[Kind.SAME] else 'no cell has a verdict on both sides'} ({counts})."
    versions = version_changes(pairs)
    return f"{counts}." + (f" Versions that differ: {', '.join(versions)}." if versions else "")


def sections(pairs: Sequence[Pair]) -> Iterator[tuple[str, list[Change]]]:
    """Cells that differ only in exporter or opset share a row."""
    for kind, title in _TITLES.items():
        groups: dict[tuple[str, ...], list[Pair]] = collections.defaultdict(list)
        for pair in pairs:
            if pair.kind is kind and pair.new and (kind is not Kind.NEW or pair.new.status != "pass"):
                case, variant, target = pair.key
                name = case if variant == ORIGINAL else f"{case} ({variant})"
                groups[name, _said(pair.old), _said(pair.new), target.torch, str(target.deployment)].append(
                    pair
                )
        changes = [
            Change(name, _where([pair.key.target for pair in own]), was, now, own)
            for (name, was, now, *_), own in groups.items()
        ]
        yield from [(title, changes)] if changes else []


def _said(result: Result | None) -> str:
    return "not run" if result is None or result.status == "skip" else result.describe()


def _where(targets: Sequence[Target]) -> str:
    return f"torch {targets[0].torch}, {listed(describe_exports(targets))} on {targets[0].deployment}"


def _not_run(pairs: Sequence[Pair]) -> list[tuple[str, str, str]]:
    torches = {pair.new.torch for pair in pairs if pair.new and pair.old and pair.old.torch != pair.new.torch}
    groups: dict[tuple[str, str, str], list[Target]] = collections.defaultdict(list)
    for pair in sorted((p for p in pairs if p.kind is Kind.NOT_RUN), key=lambda p: p.key.target.order()):
        target = pair.key.target._replace(torch=min(torches, default=pair.key.target.torch))
        why = (pair.new.message or "skipped") if pair.new else "no result"
        groups[target.torch, str(target.deployment), why].append(target)
    return [(_where(targets), count(len(targets), "cell"), why) for (*_, why), targets in groups.items()]
