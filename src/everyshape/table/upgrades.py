"""Each pair of recorded versions of torch or of a runtime, and what changes between them."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from everyshape.results.result import Result, Target, numbers_in
from everyshape.spec.runtime_names import split_runtime
from everyshape.stacks.catalog import DEFAULT_TORCH
from everyshape.table.diff import Heading, SameCause, Transition, diff, sections
from everyshape.table.generated import slug


class NamedVersion(NamedTuple):
    """A version of the `part` of a target: as `diff` takes its `name`, and as a reader knows it."""

    part: str
    name: str
    label: str


@dataclass(frozen=True)
class Upgrade:
    """The changes from `old` to `new`. `counts` and `targets` are of the cells that ran on both."""

    old: NamedVersion
    new: NamedVersion
    changes: dict[Heading, list[SameCause]]
    counts: Mapping[str, int]
    targets: Sequence[Target]

    @property
    def page(self) -> str:
        return f"upgrades/{slug(f'{self.old.name} to {self.new.name}')}.html"


class Upgrades(NamedTuple):
    """The lines of versions that can be compared, each ordered pair on a line, and the one to show first."""

    lines: list[list[NamedVersion]]
    pairs: list[Upgrade]
    usual: Upgrade | None


def upgrades_of(results: Sequence[Result]) -> Upgrades:
    sides: dict[NamedVersion, list[Result]] = collections.defaultdict(list)
    ran = {r.runtime: r.versions.get("runtime") for r in results if r.status != "skip" and not r.after}
    lines: dict[str, set[NamedVersion]] = collections.defaultdict(set)
    for result in results:
        versions = {"torch": NamedVersion("torch", result.torch, f"torch {result.torch}")}
        if (label := ran.get(result.runtime)) and not result.after:
            versions[split_runtime(result.runtime)[0]] = NamedVersion("runtime", result.runtime, label)
        for line, version in versions.items():
            lines[line].add(version)
            sides[version].append(result)
    ordered = [
        sorted(line, key=lambda v: (numbers_in(v.label), v.name)) for line in lines.values() if len(line) > 1
    ]
    pairs = [_upgrade(*pair, sides) for line in ordered for pair in itertools.permutations(line, 2)]
    to_newest = [each for each in pairs if each.new == ordered[0][-1]]
    from_default = [each for each in to_newest if each.old.name == DEFAULT_TORCH]
    usual = next(iter(from_default or to_newest[-1:]), None)
    return Upgrades(ordered, pairs, usual)


def _upgrade(old: NamedVersion, new: NamedVersion, sides: Mapping[NamedVersion, Sequence[Result]]) -> Upgrade:
    as_old: dict[str, Any] = {old.part: old.name}
    as_new: dict[str, Any] = {new.part: new.name}
    # The default torch has many more targets than another, and leaving those out saves most of the time.
    shared = {target._replace(**as_old) for target in {result.target for result in sides[new]}}
    before = [result for result in sides[old] if result.target in shared]
    shared = {target._replace(**as_new) for target in {result.target for result in before}}
    after = [result for result in sides[new] if result.target in shared]
    pairs = [pair for pair in diff(before, after, **as_new) if pair.kind.ran_on_both]
    kinds = collections.Counter(pair.kind for pair in pairs)
    counts = {kind.value: kinds[kind] for kind in Transition if kinds[kind]}
    targets = sorted({pair.key.target for pair in pairs}, key=Target.order)
    return Upgrade(old, new, sections(pairs), counts, targets)
