"""Look up an error, a name, a case or a finding in a record, and word what is known for a terminal."""

import functools
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from everyshape.atlas.catalog import is_in_atlas
from everyshape.registry import load_known
from everyshape.report.terminal import printable
from everyshape.results.record import Record
from everyshape.results.result import Result, Target
from everyshape.sources.shipped import REPORTS
from everyshape.spec.case import ORIGINAL
from everyshape.spec.errors import InputError
from everyshape.spec.runtime_names import DEFAULT_DEPLOYMENT
from everyshape.table.answers import SafetyAnswer, answer_to
from everyshape.table.case_summary import CaseSummary
from everyshape.table.grid import usual_targets
from everyshape.table.known_errors import (
    CHECK,
    Instance,
    KnownErrors,
    Understood,
    with_same_error,
    with_same_fault,
)
from everyshape.table.names import Mention, index_names, name_key
from everyshape.table.phrases import count
from everyshape.table.zoo import ZooModel, model_text, read_zoo
from everyshape.zoo.catalog import is_in_zoo

UNKNOWN = f"No known case matches this error or name.\nTo find a fault in your own model: {CHECK}"
# An answer should fit on one screen of a terminal.
_MOST_LISTED = 6
_WIDTH = 100


class KnownCase(NamedTuple):
    """A case, and those of its results that match."""

    case: CaseSummary
    results: Sequence[Result]


class _Hit(NamedTuple):
    """A case that is about some name, and its answers under the usual targets."""

    mention: Mention
    answers: Mapping[Target, SafetyAnswer]

    def order(self) -> tuple[object, ...]:
        """The one of that name first, and then those with a fault."""
        is_safe = {answer.status for answer in self.answers.values()} <= {"pass", "skip"}
        return not self.mention.named, is_safe, is_in_atlas(self.mention.case), len(self.mention.case)


class Knowledge:
    """What the record in a folder can explain."""

    def __init__(self, folder: Path = REPORTS) -> None:
        self._folder, self._record = folder, Record(folder)
        if not self._record:
            raise InputError(
                f"there are no results in {folder}: `everyshape run --out {folder}` records some"
            )
        self._findings = self._record.findings()
        self._written = load_known(case for case in self._record.cases() if not is_in_atlas(case)).subjects

    @functools.cached_property
    def names(self) -> dict[str, list[Mention]]:
        return index_names(self._record.cases(), self._findings, self._written, self._zoo.values())

    @functools.cached_property
    def _zoo(self) -> dict[str, ZooModel]:
        return {model.id: model for model in read_zoo(self._folder)}

    @functools.cached_property
    def errors(self) -> KnownErrors:
        return KnownErrors(self._findings, self._written, self.names)

    def explain(self, text: str) -> str:
        """Explain an error or a log, the id of a case, or the name of an operator or architecture."""
        name = text.strip()
        if name in self._record.cases():
            return _case_text(self._summary(name))
        if is_in_zoo(name) and name in self._zoo:
            return model_text(self._zoo[name])
        if error := self.errors.understand(text):
            return _error_text(error, self._known(error.instances[0]) if error.instances else None)
        is_name = re.fullmatch(r"[\w.:/() -]{1,200}", name)
        if is_name and (about := [each for each in self.names.get(name_key(name), ()) if each.about]):
            return _name_text(name, list(map(self._hit, about)))
        return UNKNOWN

    def advice(self, findings: Sequence[Result]) -> list[str]:
        """For the findings in a user's model, the known cases that have the same cause. Each is told once."""
        told: dict[str, str] = {}
        for finding in findings:
            reason = "the same error"
            same = with_same_error(finding, self.errors) if finding.status == "fail" else []
            if not same and finding.blame:
                reason = f"the same operator to blame, {finding.blame['node']}"
                same = with_same_fault(finding, self._findings)
            if same and same[0].case not in told:
                told[same[0].case] = _advice(reason, self._known(same[0]), [each.case for each in same[1:]])
        return list(told.values())

    def _hit(self, mention: Mention) -> _Hit:
        if model := self._zoo.get(mention.case):
            return _Hit(mention, {model.worst.result.target: model.answer})
        case, targets = self._summary(mention.case), usual_targets(self._record.targets())
        ran = [target for target in case.original if case.status(target) != "skip"]
        if ran and set(targets).isdisjoint(ran):
            targets = usual_targets(ran)
        return _Hit(mention, {target: answer_to(case, target) for target in targets})

    def _known(self, instance: Instance) -> KnownCase:
        return KnownCase(self._summary(instance.case), instance.results)

    def _summary(self, case: str) -> CaseSummary:
        return CaseSummary(case, self._record.of_case(case), next(iter(load_known([case]).subjects), None))


def _error_text(error: Understood, best: KnownCase | None) -> str:
    """Describe an error. `best` is the first of its instances."""
    parts = [_wrap(error.meaning)]
    if error.causes:
        causes = (f"{each.text}{f' ({each.case})' if each.case else ''}" for each in error.causes)
        heading = ["The usual causes:"] if len(error.causes) > 1 and not error.kind.telling else []
        parts[0] = "\n".join([parts[0], *heading, *(_wrap(cause, "  - ", "    ") for cause in causes)])
    if best:
        parts += [_in_short(best), *_others([each.case for each in error.instances[1:]])]
    elif error.kind.check:
        parts.append(f"To see what holds for your model, and at which line: {CHECK}")
    if not best and any(cause.case for cause in error.causes):
        parts[-1] += "\nFor a case's versions and workaround: everyshape explain CASE"
    return printable("\n\n".join(parts))


def _name_text(name: str, hits: Sequence[_Hit]) -> str:
    hits, parts = sorted(hits, key=_Hit.order), [f"{count(len(hits), 'case')} about {name}."]
    for mention, answers in hits[:_MOST_LISTED]:
        first = next(iter(answers))
        lines = (_wrap(f"{each} {each.fix}", f"  {t.export:16}", " " * 18) for t, each in answers.items())
        parts.append("\n".join([mention.case, *lines, f"  on torch {first.torch} and {first.deployment}"]))
    others = _others([hit.mention.case for hit in hits[_MOST_LISTED:]])
    return printable("\n\n".join([*parts, *(others or ["To see one in full: everyshape explain CASE"])]))


def _case_text(case: CaseSummary) -> str:
    lines = list(_heading(case))
    for finding in case.findings:
        lines += _field("finding", [finding.shown.describe()])
        if finding.shown.calls and "shown" in finding.shown.calls:
            lines += _field("call", [finding.shown.calls["shown"]])
        lines += _field("fails on" if finding.shown.status != "inconclusive" else "on", finding.where)
        lines += _field("advice", [remedy.sentence for remedy in finding.remedies if remedy.advice])
    passing = [target for target in case.original if case.status(target) == "pass"]
    lines += _field("passes on", case.describe(passing) or ["nothing that was tried"])
    lines += _field("calls tried", case.calls)
    lines += _field("history", [str(turn) for turn in case.milestones])
    lines += _field("reported in", case.subject.case.sources if case.subject else [])
    if case.code and not case.variants:
        lines += ["", "  The case:", "", textwrap.indent(case.code, "      ")]
    for name, variant in case.variants.items():
        lines += _workaround(case, name, variant.passes)
    if case.architecture:
        lines += ["", *_field("for your own", case.next_steps)]
    return printable("\n".join(lines))


def _advice(reason: str, best: KnownCase, others: Sequence[str]) -> str:
    """The paragraph that ends the report of `check`."""
    return printable("\n\n".join([f"A known case has {reason}.", _in_short(best), *_others(others)]))


def _in_short(known: KnownCase) -> str:
    """Describe a case on one runtime, with one workaround."""
    case = known.case
    first = min((result.target for result in known.results), key=lambda t: t.order()[2], default=None)
    runtime = first.deployment if first else DEFAULT_DEPLOYMENT
    own = [result for result in case.results if result.target.deployment == runtime]
    originals = [result for result in own if result.variant == ORIGINAL]
    matching = [result for result in originals if result in known.results]
    passing = [result.target for result in originals if result.status == "pass"]
    failing = [result.target for result in originals if result.is_finding and result not in matching]
    lines = list(_heading(case))
    lines += _field("fails on", case.describe([result.target for result in matching]))
    lines += _field("passes on", case.describe(passing) or ["nothing that was tried"])
    lines += _field("other faults", case.describe(failing))
    lines += _field(
        "inconclusive", case.describe([r.target for r in originals if r.status == "inconclusive"])
    )
    remedies = case.finding(matching).remedies if matching else []
    if variant := next((remedy.variant for remedy in remedies if remedy.variant), None):
        verified = [r.target for r in own if (r.variant, r.status) == (variant, "pass")]
        lines += _workaround(case, variant, case.describe(verified))
    else:
        lines += _field("advice", [remedy.sentence for remedy in remedies])
    return "\n".join(lines)


def _heading(case: CaseSummary) -> Iterator[str]:
    yield case.id
    yield from [_wrap(case.summary, "  ", "  "), ""] if case.summary else []


def _workaround(case: CaseSummary, name: str, verified: Sequence[str]) -> Iterator[str]:
    variant = case.variants[name]
    yield from ["", f"  Workaround {name}:", ""]
    text = "\n\n".join(filter(None, [_wrap(variant.usage), variant.code]))
    yield from [textwrap.indent(text, "      "), ""] if text else []
    yield from _field("verified on", verified or ["nothing that was tried"])


def _others(cases: Sequence[str]) -> list[str]:
    more = f", and {len(cases) - _MOST_LISTED} more" if len(cases) > _MOST_LISTED else ""
    text = f"Also, by `everyshape explain CASE`: {', '.join(cases[:_MOST_LISTED])}{more}"
    return [_wrap(text, "", "  ")] if cases else []


def _field(label: str, texts: Sequence[str]) -> Iterator[str]:
    return (f"  {'' if index else label:15}{text}" for index, text in enumerate(texts))


def _wrap(text: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
