"""What to do about a finding, and which torch fixed or broke a case. All of it is read from results."""

import collections
import itertools
from collections.abc import Iterable
from typing import Literal, NamedTuple

from everyshape.results.files import in_order
from everyshape.results.result import Result, Target
from everyshape.spec.case import ORIGINAL


class Advice(NamedTuple):
    """The ways around one finding that the results bear out."""

    # The variants that pass on the finding's own target.
    workarounds: tuple[str, ...]
    # Other exporters and opsets where the original passes, on the same torch and runtime.
    exports: tuple[Target, ...]
    # The first later torch from which the original passes, and keeps passing, with all else the same.
    fixed_in: str | None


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
    own = [result for result in results if result.case == finding.case and result.runtime == finding.runtime]
    passing = in_order(result for result in own if result.status == "pass" and result.torch == finding.torch)
    fixed_in = None
    for result in reversed(_lines(own).get(finding.target[1:], [])):
        if result.is_finding or result.target.order() <= finding.target.order():
            break
        fixed_in = result.torch
    return Advice(
        tuple(r.variant for r in passing if r.variant != ORIGINAL and r.target == finding.target),
        tuple(r.target for r in passing if r.variant == ORIGINAL and r.target != finding.target),
        fixed_in,
    )


def history(results: Iterable[Result]) -> list[VersionChange]:
    """Every change in the results of one case, old torch first."""
    turns = [
        VersionChange("regressed" if after.is_finding else "fixed", after.target, before.torch)
        for line in _lines(results).values()
        for before, after in itertools.pairwise(line)
        if before.is_finding != after.is_finding
    ]
    return sorted(turns, key=lambda turn: turn.target.order())


def _lines(results: Iterable[Result]) -> dict[object, list[Result]]:
    """The original's verdicts that differ only in torch, oldest first. A time-out says nothing of torch."""
    lines: dict[object, list[Result]] = collections.defaultdict(list)
    for result in results:
        if (
            result.variant == ORIGINAL
            and not result.transient
            and (result.is_finding or result.status == "pass")
        ):
            lines[result.target[1:]].append(result)
    return {line: in_order(own) for line, own in lines.items()}
