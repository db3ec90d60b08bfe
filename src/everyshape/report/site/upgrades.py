"""What changes between any two versions of torch, or of a runtime. It is `everyshape diff` that says so."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from everyshape.report.changes import Change, sections
from everyshape.report.generated import slug
from everyshape.results.diff import Kind, diff
from everyshape.results.result import Result, numbers_in
from everyshape.spec.runtime_names import split_runtime
from everyshape.stacks.catalog import DEFAULT_TORCH


class Version(NamedTuple):
    """A version of the `part` of a target: as `diff` takes its `name`, and as a reader knows it."""

    part: str
    name: str
    label: str


@dataclass(frozen=True)
class Upgrade:
    """The changes from `old` to `new` under their headings, and the cells of each kind that ran on both."""

    old: Version
    new: Version
    changes: dict[str, list[Change]]
    counts: Mapping[str, int]

    @property
    def page(self) -> str:
        return f"upgrades/{slug(f'{self.old.name} to {self.new.name}')}.html"


class Upgrades(NamedTuple):
    """The lines of versions that can be compared, each ordered pair on a line, and the one to show first."""

    lines: list[list[Version]]
    pairs: list[Upgrade]
    usual: Upgrade | None


def upgrades(results: Sequence[Result]) -> Upgrades:
    sides: dict[Version, list[Result]] = collections.defaultdict(list)
    ran = {r.runtime: r.versions.get("runtime") for r in results if r.status != "skip" and not r.after}
    lines: dict[str, set[Version]] = collections.defaultdict(set)
    for result in results:
        versions = {"torch": Version("torch", result.torch, f"torch {result.torch}")}
        if (label := ran.get(result.runtime)) and not result.after:
            versions[split_runtime(result.runtime)[0]] = Version("runtime", result.runtime, label)
        for line, version in versions.items():
            lines[line].add(version)
            sides[version].append(result)
    ordered = [
        sorted(line, key=lambda v: (numbers_in(v.label), v.name)) for line in lines.values() if len(line) > 1
    ]
    pairs = [_upgrade(*pair, sides) for line in ordered for pair in itertools.permutations(line, 2)]
    to_newest = [each for each in pairs if each.new == ordered[0][-1]]
    usual = next(
        (each for each in to_newest if each.old.name == DEFAULT_TORCH), to_newest[-1] if pairs else None
    )
    return Upgrades(ordered, pairs, usual)


def _upgrade(old: Version, new: Version, sides: Mapping[Version, Sequence[Result]]) -> Upgrade:
    shared = {target._replace(**{old.part: old.name}) for target in {r.target for r in sides[new]}}  # type: ignore[arg-type]
    before = [result for result in sides[old] if result.target in shared]
    shared = {target._replace(**{new.part: new.name}) for target in {r.target for r in before}}  # type: ignore[arg-type]
    after = [result for result in sides[new] if result.target in shared]
    pairs = [p for p in diff(before, after, **{new.part: new.name}) if p.kind not in (Kind.NEW, Kind.NOT_RUN)]
    found = dict(sections(pairs))
    changed = found.pop("Changed", [])
    changes = {
        "Regressed": found.pop("Regressed", []),
        "Errors that become silent wrong answers": [
            each for each in changed if _now(each).status == "mismatch"
        ],
        "Faults that become crashes": [each for each in changed if _now(each).is_crash],
        "Changed otherwise": [c for c in changed if _now(c).status != "mismatch" and not _now(c).is_crash],
        **found,
    }
    counts = collections.Counter(pair.kind for pair in pairs)
    changes = {title: own for title, own in changes.items() if own}
    return Upgrade(old, new, changes, {kind.value: counts[kind] for kind in Kind if counts[kind]})


def _now(change: Change) -> Result:
    return next(pair.new for pair in change.pairs if pair.new)
