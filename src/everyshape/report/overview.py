"""Every case by every target at a glance: the first Markdown page, and the same for a terminal."""

from collections.abc import Iterator, Mapping, Sequence

from tabulate import tabulate

from everyshape.report import markup
from everyshape.report.case_summary import CaseSummary, by_family, milestones_by_version
from everyshape.report.generated import slug
from everyshape.report.grid import (
    MARKS,
    MEANINGS,
    SHORT,
    WORDS,
    Column,
    columns_of,
    meanings,
    never_ran,
    runtime_versions,
    sections,
    totals,
)
from everyshape.report.phrases import count, describe_exports, listed
from everyshape.report.repairs import in_short
from everyshape.report.terminal import printable
from everyshape.results.result import Result, Target
from everyshape.spec.runtime_names import DEFAULT_DEPLOYMENT

# Each has its own shape as well as its own colour.
ICONS = {"pass": "✅", "mismatch": "🔶", "fail": "❌", "unsupported": "⬜", "invalid": "❔", "skip": "·"}
_MOST_COLUMNS_IN_WORDS = 6


def overview_page(cases: Sequence[CaseSummary], results: Sequence[Result], atlas: str = "") -> Iterator[str]:
    """The paragraphs of README.md. `atlas` is the one that points to the atlas's page."""
    columns, families, absent = columns_of(results), by_family(cases), never_ran(results)
    yield "# Dynamic-shape compatibility of PyTorch-to-ONNX exports"
    yield (
        "Each case is exported once, run at many shapes and compared with eager torch. "
        f"{_size(cases, results)} A case's link leads to its findings: the smallest failing shape, the cause, "
        "and the workarounds that pass there."
    )
    yield "\n".join(
        f"- {ICONS[status]} **{WORDS[status]}**: {meaning}" for status, meaning in MEANINGS.items()
    )
    yield _how_to_read(columns)
    yield atlas
    yield "Families: " + ", ".join(_family_link(family) for family in families)
    for title, own in sections(columns).items():
        rows = []
        for family, members in families.items():
            rows.append([f"**{_family_link(family)}**", *[""] * len(own)])
            rows += [[case_link(case, case.name), *_cells(case, own, ICONS)] for case in members]
        headers = [
            "<br>".join(map(markup.text, heading(column))) + "<br>*not run*" * (column.deployment in absent)
            for column in own
        ]
        yield from (f"## {title}", markup.table(["case", *headers], rows, "center"))
    yield from repairs_table(cases)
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
        headers = ["case", *("\n".join(heading(column)) for column in own)]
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


def family_page_name(family: str) -> str:
    return f"families/{slug(family)}.md"


def _family_link(family: str) -> str:
    return f"[{markup.text(family)}]({family_page_name(family)})"


def case_link(case: CaseSummary, label: str) -> str:
    return f"[{markup.text(label)}]({family_page_name(case.family)}#{slug(case.name)})"


def _size(cases: Sequence[CaseSummary], results: Sequence[Result]) -> str:
    ran = sum(result.status != "skip" for result in results)
    return f"The table has {count(len(cases), 'case')} and {count(ran, 'verdict')}."


def _how_to_read(columns: Sequence[Column]) -> str:
    short = [f"{SHORT[name]} is {name}" for name in SHORT if any(c.exporter == name for c in columns)]
    return "A cell covers every opset tried, and has several marks where they differ." + (
        f" In the headings, {listed(short)}." if short else ""
    )


def heading(column: Column) -> list[str]:
    runtime = [] if column.deployment == DEFAULT_DEPLOYMENT else [str(column.deployment)]
    return [*runtime, SHORT.get(column.exporter, column.exporter), column.torch]


def _cells(case: CaseSummary, columns: Sequence[Column], marks: Mapping[str, str]) -> list[str]:
    if len(columns) > _MOST_COLUMNS_IN_WORDS:
        return ["".join(marks[status] for status in column.statuses(case)) for column in columns]
    return [", ".join(f"{marks[s]} {WORDS[s]}" for s in column.statuses(case)) for column in columns]


def repairs_table(cases: Sequence[CaseSummary]) -> Iterator[str]:
    tried = {case: {t: r.repair for t, r in case.original.items() if r.repair} for case in cases}
    targets = sorted({target for own in tried.values() for target in own}, key=Target.order)
    rows = [
        [case_link(case, case.id), *(markup.text(in_short(own[t])) if t in own else "" for t in targets)]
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
        yield "\n".join(f"- {case_link(case, case.id)}: {markup.text(turn.exports)}" for case, turn in own)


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
