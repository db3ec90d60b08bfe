"""The table as Markdown pages (README.md, atlas.md, zoo.md and each family's), and its overview for a terminal."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tabulate import tabulate

from everyshape.atlas.catalog import MODELS, OPERATORS, left_out
from everyshape.report import markup
from everyshape.report.repairs import in_short
from everyshape.report.terminal import printable
from everyshape.results.result import Result, Target
from everyshape.sources.shipped import CASES
from everyshape.sources.subject import Subject
from everyshape.spec.runtime_names import DEFAULT_DEPLOYMENT, DEFAULT_RUNTIME
from everyshape.table.case_summary import (
    CaseSummary,
    Finding,
    Variant,
    by_family,
    milestones_by_version,
    summarise_cases,
)
from everyshape.table.generated import NOTICE, GeneratedFiles, slug
from everyshape.table.grid import (
    ATLAS_MEANINGS,
    MARKS,
    MEANINGS,
    SHORT,
    WORDS,
    Column,
    apart,
    by_export,
    columns_of,
    meanings,
    never_ran,
    on_other_runtimes,
    results_of,
    runtime_versions,
    sections,
    totals,
)
from everyshape.table.phrases import count, describe_exports, listed
from everyshape.table.zoo import ZooModel, read_zoo, zoo_page

# Each has its own shape as well as its own colour.
_ICONS = {
    "pass": "✅",
    "shapes": "📐",
    "mismatch": "🔶",
    "fail": "❌",
    "unsupported": "⬜",
    "inconclusive": "🌓",
    "invalid": "❔",
    "skip": "·",
}
# A wider table has room for marks only.
_MOST_COLUMNS_IN_WORDS = 6
_ATLAS_PAGE, _ZOO_PAGE = "atlas.md", "zoo.md"
_ATLAS_TITLES = {OPERATORS: "Operators", MODELS: "Architectures"}


def write_pages(folder: Path, results: Sequence[Result], subjects: Sequence[Subject]) -> None:
    """Raises InputError rather than replace a file that it did not generate."""
    pages(results, subjects, read_zoo(folder)).write(folder)


def pages(
    results: Sequence[Result], subjects: Sequence[Subject], zoo: Sequence[ZooModel] = ()
) -> GeneratedFiles:
    written, generated = apart(summarise_cases(results, subjects))
    files, pointers = {}, []
    if generated:
        cases = count(len(generated), "generated case")
        pointers.append(f"[The atlas]({_ATLAS_PAGE}) has {cases}: operators and architectures.")
    if zoo:
        pointers.append(f"[The zoo]({_ZOO_PAGE}) has {count(len(zoo), 'model')} of real packages.")
        files[_ZOO_PAGE] = _page(zoo_page(zoo, _ICONS))
    files["README.md"] = _page(_overview_page(written, results_of(written), " ".join(pointers)))
    if generated:
        files[_ATLAS_PAGE] = _page(_atlas_page(generated))
    for family, members in by_family(written).items():
        files[_family_page_name(family)] = _page(_family(family, members, _targets(written)))
    for family, members in by_family(generated).items():
        detailed = [case for case in members if case.needs_details]
        files[_family_page_name(family)] = _page(_family(family, detailed, _targets(members)))
    return GeneratedFiles(files, ["families/*.md", _ATLAS_PAGE, _ZOO_PAGE])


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
        return WORDS[status] if status == "skip" else f"{_ICONS[status]} {case.verdict(target)}"

    torches, lines = by_export(targets)
    if lines:
        rows = [[markup.text(export), *map(cell, line)] for export, line in lines.items()]
        yield markup.table([DEFAULT_RUNTIME, *map(markup.text, torches)], rows)
    if others := on_other_runtimes(targets):
        rows = [[*map(markup.text, (str(t.deployment), t.torch, t.export)), cell(t)] for t in others]
        yield markup.table(["runtime", "torch", "exporter", "verdict"], rows)


def _finding(finding: Finding) -> Iterator[str]:
    result = finding.shown
    yield f"### {_ICONS[result.status]} {result.verdict.capitalize()}"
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


def _overview_page(
    cases: Sequence[CaseSummary], results: Sequence[Result], pointers: str = ""
) -> Iterator[str]:
    """The paragraphs of README.md. `pointers` is the one that links to the other pages."""
    columns, families, absent = columns_of(results), by_family(cases), never_ran(results)
    yield "# Dynamic-shape compatibility of PyTorch-to-ONNX exports"
    yield (
        "Each case is exported once, run at many shapes and compared with eager torch. "
        f"{_size(cases, results)} A case's link leads to its findings: the smallest failing shape, the cause, "
        "and the workarounds that pass there."
    )
    yield "\n".join(
        f"- {_ICONS[status]} **{WORDS[status]}**: {meaning}" for status, meaning in MEANINGS.items()
    )
    yield _how_to_read(columns)
    yield pointers
    yield "Families: " + ", ".join(_family_link(family) for family in families)
    for title, own in sections(columns).items():
        rows = []
        for family, members in families.items():
            rows.append([f"**{_family_link(family)}**", *[""] * len(own)])
            rows += [[_case_link(case, case.name), *_cells(case, own, _ICONS)] for case in members]
        headers = []
        for column in own:
            not_run = ["*not run*"] if column.deployment in absent else []
            headers.append("<br>".join([*map(markup.text, _heading(column)), *not_run]))
        yield from (f"## {title}", markup.table(["case", *headers], rows, "center"))
    yield from _repairs_table(cases)
    yield from _milestones(cases)
    headers, rows = _totals(cases, columns, results)
    yield "## What ran"
    yield "Cells of the cases as written, without their workarounds."
    yield markup.table(headers, [[markup.text(cell) for cell in row] for row in rows])
    yield from (f"**{markup.text(str(name))}: not run.** {markup.code(why)}" for name, why in absent.items())


def overview_text(cases: Sequence[CaseSummary], results: Sequence[Result]) -> str:
    columns = columns_of(results)
    parts = []
    for title, own in sections(columns).items():
        headers = ["case", *("\n".join(_heading(column)) for column in own)]
        rows = [[case.id, *_cells(case, own, MARKS)] for case in cases]
        parts.append(f"{title}\n\n{tabulate(rows, headers, disable_numparse=True)}")
    parts.append(
        "   ".join(f"{MARKS[status]} {WORDS[status]}" for status in meanings(cases))
        + f"\n{_how_to_read(columns)}"
    )
    headers, rows = _totals(cases, columns, results)
    parts.append(tabulate(rows, headers, disable_numparse=True))
    parts += [f"{runtime}: not run: {why}" for runtime, why in never_ran(results).items()]
    return printable("\n\n".join([*parts, _size(cases, results)]))


def _family_page_name(family: str) -> str:
    return f"families/{slug(family)}.md"


def _family_link(family: str) -> str:
    return f"[{markup.text(family)}]({_family_page_name(family)})"


def _case_link(case: CaseSummary, label: str) -> str:
    return f"[{markup.text(label)}]({_family_page_name(case.family)}#{slug(case.name)})"


def _size(cases: Sequence[CaseSummary], results: Sequence[Result]) -> str:
    ran = sum(result.status != "skip" for result in results)
    return f"The table has {count(len(cases), 'case')} and {count(ran, 'verdict')}."


def _how_to_read(columns: Sequence[Column]) -> str:
    short = [f"{SHORT[name]} is {name}" for name in SHORT if any(c.exporter == name for c in columns)]
    return "A cell covers every opset tried, and has several marks where they differ." + (
        f" In the headings, {listed(short)}." if short else ""
    )


def _heading(column: Column) -> list[str]:
    runtime = [] if column.deployment == DEFAULT_DEPLOYMENT else [str(column.deployment)]
    return [*runtime, SHORT.get(column.exporter, column.exporter), column.torch]


def _cells(case: CaseSummary, columns: Sequence[Column], marks: Mapping[str, str]) -> list[str]:
    if len(columns) > _MOST_COLUMNS_IN_WORDS:
        return ["".join(marks[status] for status in column.statuses(case)) for column in columns]
    return [", ".join(f"{marks[s]} {WORDS[s]}" for s in column.statuses(case)) for column in columns]


def _repairs_table(cases: Sequence[CaseSummary]) -> Iterator[str]:
    tried = {case: {t: r.repair for t, r in case.original.items() if r.repair} for case in cases}
    targets = sorted({target for own in tried.values() for target in own}, key=Target.order)
    rows = [
        [_case_link(case, case.id), *(markup.text(in_short(own[t])) if t in own else "" for t in targets)]
        for case, own in tried.items()
        if own
    ]
    if rows:
        yield "## What `everyshape fix` repairs"
        yield "Each finding under its own exporter and opset. An empty cell has none, or was not tried."
        yield markup.table(["finding", *(markup.text(str(target)) for target in targets)], rows)


def _milestones(cases: Sequence[CaseSummary]) -> Iterator[str]:
    if milestones := milestones_by_version(cases):
        yield "## Fixed in, regressed in"
        yield "Against the version tried before it, with all else the same."
    for (version, kind), own in milestones.items():
        yield f"### {kind.capitalize()} in {markup.text(version)}"
        yield "\n".join(f"- {_case_link(case, case.id)}: {markup.text(turn.exports)}" for case, turn in own)


def _totals(
    cases: Sequence[CaseSummary], columns: Sequence[Column], results: Sequence[Result]
) -> tuple[list[str], list[list[str]]]:
    versions, rows = runtime_versions(results), []
    for column in columns:
        counts = totals(cases, [column])
        runtime = f"{column.deployment} {versions.get(column.deployment, '')}".strip()
        rows.append(
            [
                runtime,
                *describe_exports(column.targets),
                column.torch,
                *(str(counts[s]) for s in meanings(cases)),
            ]
        )
    return ["runtime", "exporter@opset", "torch", *(WORDS[status] for status in meanings(cases))], rows


def _atlas_page(cases: Sequence[CaseSummary]) -> Iterator[str]:
    yield "# The atlas"
    yield (
        "torch's operators, and transformers' architectures, under dynamic shapes. An architecture has its real "
        "windows and limits, with little width and depth, and random weights. "
        "An operator's mark holds for the calls that `everyshape explain op/NAME` lists, and for no other arguments. "
        "A link leads to a finding's smallest failing shape and its cause. [The registry](README.md) has "
        "the other cases."
    )
    yield "\n".join(
        f"- {_ICONS[status]} **{WORDS[status]}**: {text}" for status, text in ATLAS_MEANINGS.items()
    )
    families = by_family(cases)
    for family in (family for family in _ATLAS_TITLES if family in families):
        yield f"## {_ATLAS_TITLES[family]}"
        yield from _atlas_family(families[family], left_out(family))
    yield from _repairs_table(cases)


def _atlas_family(cases: Sequence[CaseSummary], reasons: Mapping[str, str]) -> Iterator[str]:
    columns = columns_of(results_of(cases))
    headers = [markup.text(" ".join(_heading(column))) for column in columns]
    totals = [collections.Counter(status for case in cases for status in c.statuses(case)) for c in columns]
    rows = [
        [f"{_ICONS[status]} {WORDS[status]}", *(str(each[status]) for each in totals)]
        for status in ATLAS_MEANINGS
    ]
    yield markup.table([count(len(cases), "case"), *headers], rows)
    groups = {
        "With a fault": [case for case in cases if case.has_faults],
        "Inconclusive": [case for case in cases if case.is_inconclusive and not case.has_faults],
        "With none": [case for case in cases if not case.needs_details],
    }
    for title, own in groups.items():
        if own:
            yield f"### {title}"
            yield markup.table(["", *headers], [_atlas_row(case, columns) for case in own], "center")
    names = collections.defaultdict(list)
    for case_id, reason in reasons.items():
        names[reason].append(markup.code(case_id.partition("/")[2]))
    if names:
        yield "### With no spec"
        yield "\n".join(
            f"- {markup.text(reason.capitalize())}: {', '.join(own)}" for reason, own in names.items()
        )


def _atlas_row(case: CaseSummary, columns: Sequence[Column]) -> list[str]:
    name = _case_link(case, case.name) if case.needs_details else markup.text(case.name)
    return [name, *("".join(_ICONS[status] for status in column.statuses(case)) for column in columns)]
