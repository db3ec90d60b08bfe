"""Known cases for a terminal: where each fails and passes, and the code that gets around it."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from everyshape.report.case_summary import CaseSummary
from everyshape.report.phrases import count
from everyshape.report.terminal import printable
from everyshape.results.result import Result

_MOST_IN_FULL = 2
_MOST_LISTED = 12
_WIDTH = 100


class KnownCase(NamedTuple):
    """A case that matches by "message" or "operator", or is merely "similar". No `results` means all of it."""

    case: CaseSummary
    how: str
    results: Sequence[Result]
    message: str | None


def explanation(known: Sequence[KnownCase]) -> str:
    if not known:
        return (
            "No known case matches this error.\nTo find its cause in your own model: everyshape check --help"
        )
    if known[0].how == "similar":
        head = "No known case matches this error. These have similar wording, and may have another cause:"
        lines = [f"  {one.case.id}\n      {one.message}" for one in known[:_MOST_LISTED]]
        return printable("\n".join([head, "", *lines, "", "To see one: everyshape explain CASE"]))
    if not known[0].results:
        return printable("\n".join(_case(known[0])))
    reason = "this error" if known[0].how == "message" else "this operator to blame"
    return _cases(f"{count(len(known), 'known case')} with {reason}.", known, _MOST_IN_FULL)


def advice(known: Sequence[KnownCase]) -> str:
    """For the end of `check`, whose user has not asked for more than the best match."""
    blame = known[0].results[0].blame
    if known[0].how == "operator" and blame:
        return _cases(f"A known case has the same operator to blame, {blame['node']}.", known, 1)
    return _cases("A known case has the same error.", known, 1)


def _cases(head: str, known: Sequence[KnownCase], most: int) -> str:
    """The best case of each of the first families in full, and the rest by name."""
    best: dict[str, KnownCase] = {}
    for one in known:
        best.setdefault(one.case.family, one)
    full = list(best.values())[:most]
    parts = [head, *("\n".join(_case(one)) for one in full)]
    if rest := [one.case for one in known if one not in full]:
        width = max(len(case.id) for case in rest[:_MOST_LISTED])
        lines = [
            f"  {case.id:{width}}  {textwrap.shorten(case.summary, max(_WIDTH - width, 20), placeholder='...')}"
            for case in rest[:_MOST_LISTED]
        ]
        lines += [f"  and {len(rest) - _MOST_LISTED} more"] if len(rest) > _MOST_LISTED else []
        parts.append("\n".join(["Also (to see one: everyshape explain CASE)", *lines]))
    return printable("\n\n".join(parts))


def _case(known: KnownCase) -> Iterator[str]:
    case = known.case
    findings = [case.finding(known.results)] if known.results else case.findings
    yield case.id
    yield from [_wrap(case.summary, "  "), ""] if case.summary else []
    for finding in findings:
        if known.how == "message" and known.message:
            yield from _field("error", [known.message])
        else:
            yield from _field("finding", [finding.shown.describe()])
        if finding.shown.calls and "shown" in finding.shown.calls:
            yield from _field("call", [finding.shown.calls["shown"]])
        yield from _field("fails on", finding.where)
        yield from _field("advice", [remedy.sentence for remedy in finding.remedies if remedy.advice])
    shown = {result.target for finding in findings for result in finding.results}
    others = [target for target, result in case.original.items() if result.is_finding and target not in shown]
    passing = [target for target, result in case.original.items() if result.status == "pass"]
    yield from _field("passes on", case.describe(passing) or ["nothing that was tried"])
    yield from _field("also fails on", case.describe(others))
    yield from _field("history", [f"{turn.kind} in {turn.torch}: {turn.exports}" for turn in case.milestones])
    yield from _field("reported in", case.subject.case.sources if case.subject else [])
    if case.code:
        yield from ["", "  The case:", "", textwrap.indent(case.code, "      ")]
    for name in dict.fromkeys(r.variant for finding in findings for r in finding.remedies if r.variant):
        variant = case.variants[name]
        yield from ["", f"  Workaround {name}:", ""]
        uses_library = re.search(r"(?<!`)workarounds\.", variant.code)
        imports = "from everyshape import workarounds\n\n" if uses_library else ""
        text = "\n\n".join(filter(None, [variant.export_note, imports + variant.code]))
        yield from [textwrap.indent(text, "      "), ""] if text else []
        yield from _field("verified on", variant.passes)


def _field(label: str, texts: Sequence[str]) -> Iterator[str]:
    return (f"  {'' if index else label:15}{text}" for index, text in enumerate(texts))


def _wrap(text: str, indent: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent)
