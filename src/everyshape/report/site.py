"""The published table as a static site, which needs no server and no network."""

import base64
import importlib.resources
import itertools
import re
from collections.abc import Iterable, Sequence

import jinja2
import pygments
from markupsafe import Markup
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from everyshape.report import grid
from everyshape.report.case_summary import CaseSummary, by_family, milestones_by_torch, summarise_cases
from everyshape.report.generated import NOTICE, GeneratedFiles, slug
from everyshape.report.phrases import count, torches_of
from everyshape.report.picture import region_svg
from everyshape.results.result import Region, Result, Target
from everyshape.sources.subject import Subject

_INDEX, _ATLAS = "index.html", "atlas.html"
_ASSETS = ("site.css", "site.js")


def site(results: Sequence[Result], subjects: Sequence[Subject]) -> GeneratedFiles:
    written, generated = grid.apart(summarise_cases(results, subjects))
    tables = {
        name: cases
        for name, cases in ((_INDEX, written), (_ATLAS if written else _INDEX, generated))
        if cases
    }
    environment, files = _environment(), {}
    for name, cases in tables.items():
        files[name] = _table_page(
            environment, cases, other=next((other for other in tables if other != name), None)
        )
        targets = sorted({result.target for result in grid.results_of(cases)}, key=Target.order)
        for case in cases:
            page = environment.get_template("case.html")
            files[_page_name(case)] = page.render(root="../", table=name, case=case, targets=targets)
    for name in _ASSETS:
        asset = importlib.resources.files("everyshape.report") / "templates" / name
        files[name] = f"/* {NOTICE} */\n{asset.read_text(encoding='utf-8')}"
    return GeneratedFiles(files, ["cases/*.html", _ATLAS])


def _table_page(environment: jinja2.Environment, cases: Sequence[CaseSummary], other: str | None) -> str:
    """`other` is the page of the other table, where there are two."""
    results = grid.results_of(cases)
    columns, targets = grid.columns_of(results), {result.target for result in results}
    return environment.get_template("index.html").render(
        root="",
        other=other,
        cases=cases,
        meanings=grid.meanings(cases),
        families=by_family(cases),
        columns=columns,
        runtimes=_spans((column.runtime,) for column in columns),
        exporters=_spans((column.runtime, column.exporter) for column in columns),
        torches=torches_of(targets),
        opsets=sorted({target.opset for target in targets if target.opset}),
        verdicts=sum(result.status != "skip" for result in results),
        milestones=milestones_by_torch(cases),
        versions=grid.runtime_versions(results),
        never_ran=grid.never_ran(results),
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("everyshape.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(notice=NOTICE, grid=grid, count=count)
    environment.filters.update(
        slug=slug, page=_page_name, python=_python, prose=_prose, picture=_picture, searchable=_searchable
    )
    return environment


def _page_name(case: CaseSummary) -> str:
    return f"cases/{slug(case.id)}.html"


def _spans(keys: Iterable[tuple[str, ...]]) -> list[tuple[tuple[str, ...], int]]:
    return [(key, len(list(run))) for key, run in itertools.groupby(keys)]


def _python(source: str) -> Markup:
    """Pygments escapes the source."""
    return Markup(pygments.highlight(source, PythonLexer(), HtmlFormatter(nowrap=True)))


def _prose(text: str) -> Markup:
    parts = re.split(r"`([^`]+)`", text)
    return Markup().join(Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in enumerate(parts))


def _picture(region: Region) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(region_svg(region).encode()).decode()


def _searchable(case: CaseSummary) -> dict[str, object]:
    """What the search box looks through. `calls` lets an operator find the cases that pass, too."""
    findings = [result for result in case.original.values() if result.is_finding]
    messages = [result.message for result in findings if result.message]
    messages += [other["message"] for result in findings for other in result.other_failures]
    blamed = [result.blame["node"] for result in findings if result.blame and result.blame["node"]]
    calls = re.findall(r"\.(\w+)\(", case.code)
    return {
        "about": " ".join([case.id, case.summary, *dict.fromkeys([*blamed, *calls])]),
        "messages": list(dict.fromkeys(messages)),
    }
