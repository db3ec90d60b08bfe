"""Combine the results of several runs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from everyshape.results.record_match import same_versions
from everyshape.results.result import Key, Result


class SourcedResult(NamedTuple):
    """A result, and the name of the run that it comes from."""

    source: str
    result: Result


class Conflict(NamedTuple):
    """Two results for one cell that have different verdicts, or come from different package versions."""

    first: SourcedResult
    second: SourcedResult

    def __str__(self) -> str:
        a, b = self.first.result, self.second.result
        names = [n for n in sorted({*a.versions, *b.versions}) if a.versions.get(n) != b.versions.get(n)]
        sides = [
            " ".join(
                [result.verdict, *(f"[{n} {result.versions.get(n, 'absent')}]" for n in names), "in", source]
            )
            for source, result in self
        ]
        return f"{a.key}: {sides[0]}, but {sides[1]}"


class Merged(NamedTuple):
    """The best result for each cell, and the cells on which the runs disagree."""

    cells: dict[Key, SourcedResult]
    conflicts: list[Conflict]

    @property
    def results(self) -> list[Result]:
        return [cell.result for cell in self.cells.values()]


def merge(runs: Mapping[str, Iterable[Result]]) -> Merged:
    """Combine runs, given by the names of their sources. Without conflicts, their order makes no difference."""
    merged = Merged({}, [])
    for source, results in runs.items():
        for result in results:
            new = SourcedResult(source, result)
            old = merged.cells.setdefault(result.key, new)
            if _disagree(old.result, result):
                merged.conflicts.append(Conflict(old, new))
            elif old is not new and _rank(result) > _rank(old.result):
                merged.cells[result.key] = new
    return merged


def against(merged: Merged, earlier: Sequence[Result], source: str, replace: bool) -> Merged:
    """What `merged` adds to earlier results. Only a firm verdict replaces theirs, and only with `replace`."""
    kept = {result.key: result for result in earlier if result.is_firm}
    if replace:
        added = {key: cell for key, cell in merged.cells.items() if key not in kept or cell.result.is_firm}
        return Merged(added, merged.conflicts)
    conflicts = [
        Conflict(SourcedResult(source, kept[key]), cell)
        for key, cell in merged.cells.items()
        if key in kept and _disagree(kept[key], cell.result)
    ]
    added = {key: cell for key, cell in merged.cells.items() if key not in kept}
    return Merged(added, merged.conflicts + conflicts)


def _disagree(a: Result, b: Result) -> bool:
    return a.is_firm and b.is_firm and (a.verdict != b.verdict or not same_versions(a, b))


def _rank(result: Result) -> tuple[bool, bool, bool, int, str]:
    """A sort key: a verdict beats a skip, then the diagnosed and the better searched one wins."""
    tried = (result.shapes or {}).get("run", 0)
    return (
        result.is_firm,
        result.status != "skip",
        result.blame is not None,
        tried,
        json.dumps(result.to_json(), sort_keys=True),
    )
