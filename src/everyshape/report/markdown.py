"""The published table as Markdown: README.md and a page per family."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from everyshape.report import atlas, markup
from everyshape.report.case_summary import CaseSummary, Finding, Variant, by_family, summarise_cases
from everyshape.report.generated import NOTICE, GeneratedFiles, slug
from everyshape.report.grid import WORDS, apart, by_export, on_other_runtimes, results_of
from everyshape.report.overview import ICONS, family_page_name, overview_page
from everyshape.report.phrases import count
from everyshape.results.result import Result, Target
from everyshape.sources.shipped import CASES
from everyshape.sources.subject import Subject
from everyshape.spec.runtime_names import DEFAULT_RUNTIME


def write_pages(folder: Path, results: Sequence[Result], subjects: Sequence[Subject]) -> None:
    """Raises InputError rather than replace a file that it did not generate."""
    pages(results, subjects).write(folder)


def pages(results: Sequence[Result], subjects: Sequence[Subject]) -> GeneratedFiles:
    written, generated = apart(summarise_cases(results, subjects))
    pointer = f"[The atlas]({atlas.PAGE}) has {count(len(generated), 'generated case')}: operators and architectures."
    files = {"README.md": _page(overview_page(written, results_of(written), pointer if generated else ""))}
    if generated:
        files[atlas.PAGE] = _page(atlas.atlas_page(generated))
    for family, members in by_family(written).items():
        files[family_page_name(family)] = _page(_family(family, members, _targets(written)))
    for family, members in by_family(generated).items():
        faulty = [case for case in members if case.has_faults]
        files[family_page_name(family)] = _page(_family(family, faulty, _targets(members)))
    return GeneratedFiles(files, ["families/*.md", atlas.PAGE])


def _targets(cases: Sequence[CaseSummary]) -> list[Target]:
    return sorted({result.target for result in results_of(cases)}, key=Target.order)


def _page(paragraphs: Iterable[str]) -> str:
    return "\n\n".join([f"<!-- {NOTICE} -->", *filter(None, paragraphs)]) + "\n"


def _family(family: str, members: Sequence[CaseSummary], targets: Sequence[Target]) -> Iterator[str]:
    yield f"# {markup.text(family)}"
    yield "[All families](../README.md). A range of torch versions covers those that were tried."
    yield "\n".join(f"- [{markup.text(case.name)}](#{slug(case.name)})" for case in members)
    for case in members:
        # A code host makes the anchor from the heading, which is enough for a plain name.
        anchor = "" if slug(case.name) == case.name else f'<a id="{slug(case.name)}"></a>'
        yield f"## {anchor}{markup.text(case.name)}"
        yield from _introduction(case)
        yield from _tables(case, targets)
        yield "\n".join(
            f"- **{turn.kind.capitalize()} in {markup.text(turn.version)}**: {markup.text(turn.exports)}"
            for turn in case.milestones
        )
        for finding in (each for each in case.findings if not each.shown.lacks_its_operator):
            yield from _finding(finding)
        if case.repairs:
            yield "### What `everyshape fix` makes of it"
            yield "\n".join(_places(markup.text(outcome), where) for outcome, where in case.repairs.items())
        for variant in case.variants.values():
            yield from _variant(variant)


def _introduction(case: CaseSummary) -> Iterator[str]:
    yield markup.prose(case.summary)
    if case.subject and case.spec:
        shipped = case.subject.path == CASES / f"{case.id}.py"
        link = f"[Source](../../cases/{case.id}.py). " if shipped else ""
        yield link + ", ".join(map(markup.code, case.spec))


def _tables(case: CaseSummary, targets: Sequence[Target]) -> Iterator[str]:
    def cell(target: Target) -> str:
        if target not in targets:
            return ""
        status = case.status(target)
        return WORDS[status] if status == "skip" else f"{ICONS[status]} {case.verdict(target)}"

    torches, lines = by_export(targets)
    if lines:
        rows = [[markup.text(export), *map(cell, line)] for export, line in lines.items()]
        yield markup.table([DEFAULT_RUNTIME, *map(markup.text, torches)], rows)
    if others := on_other_runtimes(targets):
        rows = [[*map(markup.text, (str(t.deployment), t.torch, t.export)), cell(t)] for t in others]
        yield markup.table(["runtime", "torch", "exporter", "verdict"], rows)


def _finding(finding: Finding) -> Iterator[str]:
    result = finding.shown
    yield f"### {ICONS[result.status]} {result.verdict.capitalize()}"
    lines = [f"- Message: {markup.code(result.message)}"] if result.message else []
    lines.append(_places("Where", finding.where))
    lines += [
        f"- {fact.label}: {(markup.code if fact.is_code else markup.prose)(fact.text)}"
        for fact in finding.facts
    ]
    for remedy in finding.remedies:
        where = markup.text("; ".join(remedy.where))
        if remedy.variant:
            lines.append(
                f"- **Workaround:** {markup.code(remedy.variant)} passes {f'with {where}' if where else 'there'}"
            )
        else:
            lines.append(
                f"- **Advice**{f' for {where}' if where else ''}: {markup.prose(remedy.advice or '')}"
            )
    yield "\n".join(lines)


def _variant(variant: Variant) -> Iterator[str]:
    yield f"### Workaround {markup.code(variant.name)}"
    yield markup.prose(variant.usage)
    yield variant.code and markup.block(variant.code, "python")
    verdicts = {"Verified": variant.passes or ["nowhere"], **variant.fails}
    yield "\n".join(_places(verdict.capitalize(), where) for verdict, where in verdicts.items())


def _places(label: str, phrases: Sequence[str]) -> str:
    separator = "\n  - " if len(phrases) > 1 else " "
    return separator.join([f"- {label}:", *map(markup.text, phrases)])
