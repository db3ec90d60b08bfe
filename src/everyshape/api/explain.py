"""From an error, or a finding, to the known cases in a record."""

from collections.abc import Sequence
from pathlib import Path

from everyshape.diagnose.known import Match, match_finding, match_text, rank
from everyshape.report.case_summary import CaseSummary
from everyshape.report.explanation import KnownCase
from everyshape.results.record import Record
from everyshape.results.result import Result
from everyshape.sources.registry import load_known
from everyshape.sources.shipped import REPORTS
from everyshape.spec.errors import InputError


def explain(text: str, folder: Path = REPORTS) -> list[KnownCase]:
    """The known cases that an error matches, the best first. `text` may also be the id of a case."""
    record = Record(folder)
    if not record:
        raise InputError(f"there are no results in {folder}: `everyshape run --out {folder}` records some")
    if record.of_case(text.strip()):
        return _known([Match(text.strip(), "message", [], None)], text, record)
    return _known(match_text(text, record.findings()), text, record)


def known_like(findings: Sequence[Result], folder: Path = REPORTS) -> list[list[KnownCase]]:
    """For each finding in a user's model, the known cases that have the same cause."""
    record = Record(folder)
    recorded = record.findings() if findings else []
    return [
        _known(match_finding(f, recorded), f"{f.message} {(f.blame and f.blame['file']) or ''}", record)
        for f in findings
    ]


def _known(matches: Sequence[Match], text: str, record: Record) -> list[KnownCase]:
    subjects = {subject.id: subject for subject in load_known(match.case for match in matches).subjects}
    return [
        KnownCase(CaseSummary(case, record.of_case(case), subjects.get(case)), how, own, message)
        for case, how, own, message in rank(matches, text, subjects)
    ]
