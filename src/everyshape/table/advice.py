"""What to do about a finding, and which version fixed or broke a case. All of it is read from results."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from everyshape.results.files import in_order
from everyshape.results.result import Result, Target, numbers_in
from everyshape.spec.case import ORIGINAL
from everyshape.spec.runtime_names import split_runtime


class Advice(NamedTuple):
    """The ways around one finding that the results confirm."""

    # The variants that pass on the finding's own target.
    workarounds: tuple[str, ...]
    # Other exporters and opsets where the original passes, on the same torch and runtime.
    exports: tuple[Target, ...]
    # The first later torch from which the original passes, and keeps passing, with all else the same.
    fixed_in: str | None
    # The same for the runtime, such as "onnxruntime 1.23.2".
    fixed_in_runtime: str | None = None


class VersionChange(NamedTuple):
    """A change in the original's verdict at `target`. `previous` is the last torch tried before it."""

    kind: Literal["fixed", "regressed"]
    target: Target
    previous: str


def by_case(results: Iterable[Result]) -> dict[str, list[Result]]:
    cases: dict[str, list[Result]] = collections.defaultdict(list)
    for result in in_order(results):
        cases[result.case].append(result)
    return dict(cases)


def advise(finding: Result, results: Iterable[Result]) -> Advice:
    """The ways around a finding. `results` may hold other cases too, though fewer are quicker to search."""
    results = [result for result in results if result.case == finding.case]
    own = [result for result in results if result.target.deployment == finding.target.deployment]
    passing = in_order(result for result in own if result.status == "pass" and result.torch == finding.torch)
    fixed = _passing_from(finding, _lines(own).get(finding.target[1:], []))
    fixed_runtime = _passing_from(finding, _runtime_lines(results).get(_apart_from_version(finding), []))
    return Advice(
        tuple(r.variant for r in passing if r.variant != ORIGINAL and r.target == finding.target),
        tuple(r.target for r in passing if r.variant == ORIGINAL and r.target != finding.target),
        fixed.torch if fixed else None,
        fixed_runtime.versions["runtime"] if fixed_runtime else None,
    )


def _passing_from(finding: Result, line: Sequence[Result]) -> Result | None:
    """The first of the passes that a line ends in, if the finding is on that line."""
    passes = list(itertools.takewhile(lambda result: not result.is_finding, reversed(line)))
    return passes[-1] if passes and any(result.target == finding.target for result in line) else None


def history(results: Iterable[Result]) -> list[VersionChange]:
    """Every change in the results of one case, old torch first."""
    turns = [
        VersionChange("regressed" if after.is_finding else "fixed", after.target, before.torch)
        for line in _lines(results).values()
        for before, after in itertools.pairwise(line)
        if before.is_finding != after.is_finding
    ]
    return sorted(turns, key=lambda turn: turn.target.order())


def runtime_history(results: Iterable[Result]) -> list[VersionChange]:
    """Every change between two versions of a runtime in the results of one case. `previous` is that version."""
    return [
        VersionChange("regressed" if after.is_finding else "fixed", after.target, before.versions["runtime"])
        for line in _runtime_lines(results).values()
        for before, after in itertools.pairwise(result for result in line if not result.is_too_new)
        if before.is_finding != after.is_finding
    ]


def _lines(results: Iterable[Result]) -> dict[object, list[Result]]:
    """The original's verdicts that differ only in torch, oldest first."""
    lines: dict[object, list[Result]] = collections.defaultdict(list)
    for result in in_order(_comparable(results)):
        lines[result.target[1:]].append(result)
    return lines


def _runtime_lines(results: Iterable[Result]) -> dict[object, list[Result]]:
    """The original's verdicts that differ only in the version of the runtime that really ran, oldest first."""
    lines: dict[object, list[Result]] = collections.defaultdict(list)
    versioned = (result for result in _comparable(results) if "runtime" in result.versions)
    for result in sorted(versioned, key=lambda result: numbers_in(result.versions["runtime"])):
        lines[_apart_from_version(result)].append(result)
    return lines


def _apart_from_version(result: Result) -> object:
    return *result.target[:3], *result.after, split_runtime(result.runtime)[0]


def _comparable(results: Iterable[Result]) -> Iterable[Result]:
    """The original's passes and findings. A time-out or an inconclusive result shows no fix and no regression."""
    return (
        r
        for r in results
        if r.variant == ORIGINAL and not r.transient and (r.is_finding or r.status == "pass")
    )
