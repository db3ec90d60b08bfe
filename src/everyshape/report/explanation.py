"""What is known of an error, a name or a case, for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from everyshape.report.answers import answer_to
from everyshape.report.case_summary import CaseSummary
from everyshape.report.known.errors import CHECK, Understood
from everyshape.report.phrases import count
from everyshape.report.terminal import printable
from everyshape.results.result import Result, Target
from everyshape.spec.case import ORIGINAL
from everyshape.spec.runtime_names import DEFAULT_DEPLOYMENT

UNKNOWN = f"No known case matches this error or name.\nTo find a fault in your own model: {CHECK}"
_MOST_LISTED = 6
_WIDTH = 100


class KnownCase(NamedTuple):
    """A case, and those of its results that match."""

    case: CaseSummary
    results: Sequence[Result]


def error_text(error: Understood, best: KnownCase | None) -> str:
    """`best` is the first of the error's instances."""
    parts = [_wrap(error.meaning)]
    if error.causes:
        causes = (f"{each.text}{f' ({each.case})' if each.case else ''}" for each in error.causes)
        heading = ["The usual causes:"] * (len(error.causes) > 1 and not error.kind.telling)
        parts[0] = "\n".join([parts[0], *heading, *(_wrap(cause, "  - ", "    ") for cause in causes)])
    if best:
        parts += [_in_short(best), *_others([each.case for each in error.instances[1:]])]
    elif error.kind.check:
        parts.append(f"To see what holds for your model, and at which line: {CHECK}")
    if not best and any(cause.case for cause in error.causes):
        parts[-1] += "\nFor a case's versions and workaround: everyshape explain CASE"
    return printable("\n\n".join(parts))


def name_text(name: str, cases: Sequence[CaseSummary], targets: Sequence[Target]) -> str:
    """The answer of each case about this name under the usual targets, faults first."""
    safe = {case.id for case in cases if {case.status(target) for target in targets} <= {"pass", "skip"}}
    cases = sorted(cases, key=lambda case: (case.id in safe, case.is_generated, len(case.id)))
    parts = [
        f"{count(len(cases), 'case')} about {name}, on torch {targets[0].torch} and {targets[0].deployment}."
    ]
    for case in cases[:_MOST_LISTED]:
        answers = {target.export: answer_to(case, target) for target in targets}
        lines = (_wrap(f"{each} {each.fix}", f"  {export:16}", " " * 18) for export, each in answers.items())
        parts.append("\n".join([case.id, *lines]))
    others = _others([case.id for case in cases[_MOST_LISTED:]])
    return printable("\n\n".join([*parts, *(others or ["To see one in full: everyshape explain CASE"])]))


def case_text(case: CaseSummary) -> str:
    lines = list(_heading(case))
    for finding in case.findings:
        lines += _field("finding", [finding.shown.describe()])
        if finding.shown.calls and "shown" in finding.shown.calls:
            lines += _field("call", [finding.shown.calls["shown"]])
        lines += _field("fails on", finding.where)
        lines += _field("advice", [remedy.sentence for remedy in finding.remedies if remedy.advice])
    passing = [target for target, result in case.original.items() if result.status == "pass"]
    lines += _field("passes on", case.describe(passing) or ["nothing that was tried"])
    lines += _field("history", [str(turn) for turn in case.milestones])
    lines += _field("reported in", case.subject.case.sources if case.subject else [])
    if case.code and not case.variants:
        lines += ["", "  The case:", "", textwrap.indent(case.code, "      ")]
    for name, variant in case.variants.items():
        lines += _workaround(case, name, variant.passes)
    return printable("\n".join(lines))


def advice(reason: str, best: KnownCase, others: Sequence[str]) -> str:
    """For the end of `check`."""
    return printable("\n\n".join([f"A known case has {reason}.", _in_short(best), *_others(others)]))


def _in_short(known: KnownCase) -> str:
    """On one runtime, with one workaround."""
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
    text = "\n\n".join(filter(None, [variant.usage, variant.code]))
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
