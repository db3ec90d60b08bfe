"""The atlas's pages in Markdown: its totals, its findings, and every operator and architecture by name."""

import collections
from collections.abc import Iterator, Mapping, Sequence

from everyshape.report import markup
from everyshape.report.case_summary import CaseSummary, by_family
from everyshape.report.grid import ATLAS_MEANINGS, WORDS, Column, columns_of, results_of
from everyshape.report.overview import ICONS, case_link, heading, repairs_table
from everyshape.report.phrases import count
from everyshape.sources.atlas.catalog import MODELS, OPERATORS, left_out

PAGE = "atlas.md"
TITLES = {OPERATORS: "Operators", MODELS: "Architectures"}


def atlas_page(cases: Sequence[CaseSummary]) -> Iterator[str]:
    yield "# The atlas"
    yield (
        "torch's operators, and tiny transformers architectures with random weights, under dynamic shapes. "
        "A link leads to a finding's smallest failing shape and its cause. [The registry](README.md) has "
        "the other cases."
    )
    yield "\n".join(
        f"- {ICONS[status]} **{WORDS[status]}**: {text}" for status, text in ATLAS_MEANINGS.items()
    )
    families = by_family(cases)
    for family in (family for family in TITLES if family in families):
        yield f"## {TITLES[family]}"
        yield from _family(families[family], left_out(family))
    yield from repairs_table(cases)


def _family(cases: Sequence[CaseSummary], reasons: Mapping[str, str]) -> Iterator[str]:
    columns = columns_of(results_of(cases))
    headers = [markup.text(" ".join(heading(column))) for column in columns]
    totals = [collections.Counter(status for case in cases for status in c.statuses(case)) for c in columns]
    rows = [
        [f"{ICONS[status]} {WORDS[status]}", *(str(each[status]) for each in totals)]
        for status in ATLAS_MEANINGS
    ]
    yield markup.table([count(len(cases), "case"), *headers], rows)
    for title, faulty in (("With a fault", True), ("With none", False)):
        if own := [case for case in cases if case.has_faults == faulty]:
            yield f"### {title}"
            yield markup.table(["", *headers], [_row(case, columns) for case in own], "center")
    names = collections.defaultdict(list)
    for case_id, reason in reasons.items():
        names[reason].append(markup.code(case_id.partition("/")[2]))
    if names:
        yield "### With no spec"
        yield "\n".join(
            f"- {markup.text(reason.capitalize())}: {', '.join(own)}" for reason, own in names.items()
        )


def _row(case: CaseSummary, columns: Sequence[Column]) -> list[str]:
    name = case_link(case, case.name) if case.has_faults else markup.text(case.name)
    return [name, *("".join(ICONS[status] for status in column.statuses(case)) for column in columns)]
