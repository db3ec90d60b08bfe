"""The recorded cases that a finding in a user's model is another instance of. Wrong advice is worse than none."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Sequence

from everyshape.report.known.errors import Instance, KnownErrors
from everyshape.results.result import Result
from everyshape.sources.atlas.catalog import is_in_atlas

# Nearly every graph has these, and a wrong size from anywhere shows first in one of them.
_EVERYDAY_OPERATORS = re.compile(
    "add|sub|mul|matmul|gemm|conv|where|cast|identity|constant|constantofshape|shape|reshape|flatten|"
    "unsqueeze|expand|concat|split|slice|gather|range|equal|if|loop"
)


def with_same_error(finding: Result, errors: KnownErrors) -> list[Instance]:
    place = (finding.blame and finding.blame["file"]) or ""
    understood = errors.understand(f"{finding.message} {place}") if finding.status == "fail" else None
    instances = [
        dataclasses.replace(
            each, results=[r for r in _alike(finding, each.results) if r.stage == finding.stage]
        )
        for each in (understood.instances if understood else ())
    ]
    return [each for each in instances if each.results]


def with_same_fault(finding: Result, recorded: Iterable[Result]) -> list[Instance]:
    """Many faults end in the same kind of node, so the torch operation behind it must be the same too."""
    cases: dict[str, list[Result]] = collections.defaultdict(list)
    if (fault := _fault(finding)) and finding.operation:
        for result in _alike(finding, list(recorded)):
            if _fault(result) == fault:
                cases[result.case].append(result)
    same = [case for case, own in cases.items() if any(r.operation == finding.operation for r in own)]
    return [
        Instance(case, cases[case])
        for case in sorted(same, key=lambda c: (is_in_atlas(c), -len(cases[c]), c))
    ]


def _alike(finding: Result, results: Sequence[Result]) -> list[Result]:
    return [
        result
        for result in results
        if not (finding.transient or result.transient)
        and _exporter(finding) in (_exporter(result), None)
        and (
            result.target.deployment == finding.target.deployment or result.stage == finding.stage == "export"
        )
    ]


def _exporter(result: Result) -> str | None:
    return result.exporter and result.exporter.removesuffix("-axes")


def _fault(result: Result) -> tuple[str, str] | None:
    """The layer and the operator that are at fault. A faulty capture merely surfaces at some node."""
    operator = ((result.blame and result.blame["node"]) or "").lower()
    if (
        not (result.blame and operator)
        or result.blame["layer"] == "capture"
        or _EVERYDAY_OPERATORS.fullmatch(operator)
    ):
        return None
    return result.blame["layer"], operator
