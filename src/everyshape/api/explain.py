"""From an error, or a finding, to the known cases in a record."""

import functools
from collections.abc import Sequence
from pathlib import Path

from everyshape.diagnose.known import Match, match_finding, match_text, rank
from everyshape.report.explanation import Known
from everyshape.report.story import Story
from everyshape.results.result import Result
from everyshape.results.store import in_order, read_record
from everyshape.spec.errors import InputError
from everyshape.spec.registry import REPORTS, case_files, load_cases


def explain(text: str, record: Path = REPORTS) -> list[Known]:
    """The best match comes first. `text` may also be the id of a case."""
    results = _results(record)
    if not results:
        raise InputError(f"there are no results in {record}: `everyshape run --out {record}` records some")
    if any(result.case == text.strip() for result in results):
        return _known([Match(text.strip(), "message", [], None)], text, results)
    return _known(match_text(text, results), text, results)


def known_like(finding: Result, record: Path = REPORTS) -> list[Known]:
    results = _results(record)
    place = finding.blame["file"] if finding.blame else None
    return _known(match_finding(finding, results), f"{finding.message} {place or ''}", results)


@functools.lru_cache(maxsize=1)
def _results(record: Path) -> list[Result]:
    return list(read_record(record).values())


def _known(matches: Sequence[Match], text: str, results: Sequence[Result]) -> list[Known]:
    names = sorted({match.case for match in matches} & case_files().keys()) if matches else []
    subjects = {subject.id: subject for subject in load_cases(names).subjects} if names else {}
    return [
        Known(
            Story(case, in_order(r for r in results if r.case == case), subjects.get(case)), how, own, message
        )
        for case, how, own, message in rank(matches, text, subjects)
    ]
