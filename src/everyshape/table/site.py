"""The table as a static site, which needs no server and no network.

The wording of every answer and the rules of every match are decided here, and given to its scripts as data.
"""

import dataclasses
import functools
import importlib.resources
import json
import re
import shlex
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import jinja2
import pygments
from markupsafe import Markup
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from everyshape.atlas.catalog import FAMILIES, OPERATORS, left_out
from everyshape.report.picture import with_example
from everyshape.results.result import Result, Target
from everyshape.sources.subject import Subject
from everyshape.spec.case import ORIGINAL
from everyshape.spec.errors import InputError
from everyshape.table import grid, known_errors, names
from everyshape.table.answers import SafetyAnswer, answers_of
from everyshape.table.case_summary import CaseSummary, by_family, summarise_cases
from everyshape.table.export_calls import export_calls
from everyshape.table.generated import NOTICE, GeneratedFiles, slug
from everyshape.table.phrases import count, describe_exports, torches_of
from everyshape.table.upgrades import upgrades_of
from everyshape.table.zoo import ABOUT, ZooModel, by_package, zoo_totals

_PACKAGE = "everyshape.table"
_ASSETS = ("site.css", "address.js", "errors.js", "search.js", "index.js", "case.js", "upgrade.js")


def site(
    results: Sequence[Result],
    subjects: Sequence[Subject],
    project: str | None = None,
    zoo: Sequence[ZooModel] = (),
) -> GeneratedFiles:
    """The files of the site. `project` is the address of the repository, where the site is to link to one."""
    if project and not re.fullmatch(r"https?://[\w.~:/%-]+", project):
        raise InputError(f"--project takes the web address of a repository, not {project!r}")
    cases = summarise_cases(results, subjects)
    cases += _without_a_spec({case.family for case in cases if case.is_generated})
    targets = sorted({result.target for result in results}, key=Target.order)
    answers = {case.id: answers_of(case) for case in cases}
    numbers = {target: number for number, target in enumerate(targets)}
    environment, changes = _environment(project), upgrades_of(results)
    environment.globals.update(targets=targets, numbers=numbers, usual=grid.usual_targets(targets)[0])
    pages = {case.id: _page_of(case.id) for case in cases}
    environment.globals.update(pages=pages, upgrades=changes, has_zoo=bool(zoo))
    anchor = functools.partial(_anchor, {case.id: case for case in cases})
    environment.filters.update(linked=functools.partial(_linked, pages), number=numbers.get, anchor=anchor)

    def page(template: str, root: str = "", **values: object) -> str:
        return environment.get_template(template).render(root=root, **values)

    files = {
        "index.html": page("index.html", families=by_family(cases), results=results),
        "about.html": page("about.html", families=by_family(cases), results=results),
        "upgrade.html": page("upgrade.html", upgrade=changes.usual),
        **{each.page: page("upgrade.html", "../", upgrade=each) for each in changes.pairs},
        **{
            _page_of(case.id): page("case.html", "../", case=case, answers=answers[case.id]) for case in cases
        },
        "setups.js": _script("SETUPS", _setup_data(results, targets)),
        "cases.js": _script("KNOWN", _search_data(cases, answers, numbers, zoo)),
    }
    if zoo:
        files["zoo.html"] = page("zoo.html", about=ABOUT, totals=zoo_totals(zoo), packages=by_package(zoo))
    for name in _ASSETS:
        asset = importlib.resources.files(_PACKAGE) / "templates" / name
        files[name] = f"/* {NOTICE} */\n{asset.read_text(encoding='utf-8')}"
    return GeneratedFiles(files, ["cases/*.html", "upgrades/*.html", "*.html", "*.js"])


def _without_a_spec(families: set[str]) -> Iterator[CaseSummary]:
    for family in (family for family in FAMILIES if family in families):
        for case_id, reason in left_out(family).items():
            case = CaseSummary(case_id, [], None)
            case.summary = f"It has no case in the atlas: {reason}."
            yield case


def _script(name: str, data: object) -> str:
    """Data as a script, since a page that is opened from disk cannot load a JSON file."""
    return f"/* {NOTICE} */\nconst {name} = {json.dumps(data, separators=(',', ':'))};\n"


def _environment(project: str | None) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        notice=NOTICE,
        grid=grid,
        count=count,
        project=project,
        check=known_errors.CHECK,
        export_calls=export_calls,
    )
    environment.filters.update(
        slug=slug,
        python=_python,
        prose=_prose,
        with_example=with_example,
        quoted=shlex.quote,
        address=_address,
        exports=describe_exports,
    )
    return environment


def _python(source: str) -> Markup:
    """Highlight Python source, which Pygments also escapes."""
    return Markup(pygments.highlight(source, PythonLexer(), HtmlFormatter(nowrap=True)))


def _linked(pages: Mapping[str, str], text: Markup) -> Markup:
    """The text with a link for each case that it names."""
    parts = re.split(r"(?<=The case )([\w/]+)", text)
    link = Markup('<a href="../{}">{}</a>')
    return Markup().join(link.format(pages[part], part) if part in pages else Markup(part) for part in parts)


def _prose(text: str) -> Markup:
    parts = re.split(r"`([^`]+)`", text)
    return Markup().join(Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in enumerate(parts))


def _fields(target: Target) -> dict[str, str]:
    exporter, opset = target.exporter or "file", str(target.opset or "")
    return {"torch": target.torch, "exporter": exporter, "opset": opset, "runtime": str(target.deployment)}


def _address(target: Target) -> str:
    """The query that makes a page answer for this target."""
    return f"?{urllib.parse.urlencode(_fields(target))}"


def _anchor(cases: Mapping[str, CaseSummary], result: Result) -> str:
    """The place on its case's page that shows a result. A pass is the page's first answer."""
    if result.variant != ORIGINAL:
        return f"#workaround-{slug(result.variant)}"
    return "" if result.status == "pass" else f"#finding-{cases[result.case].finding_number(result)}"


def _page_of(case_id: str) -> str:
    return f"cases/{slug(case_id)}.html"


def _setup_data(results: Sequence[Result], targets: Sequence[Target]) -> dict[str, object]:
    by_runtime = sorted(targets, key=lambda target: target.order()[2])
    exporters = dict.fromkeys(
        target.exporter or "file" for target in sorted(targets, key=lambda t: t.order()[3:])
    )
    usual = grid.usual_targets(targets)[0]
    return {
        "targets": [list(_fields(target).values()) for target in targets],
        "usual": {"torch": usual.torch, "runtime": str(usual.deployment)},
        "torches": [[torch, grid.default_exporter(torch)] for torch in reversed(torches_of(targets))],
        "exporters": {name: grid.EXPORTERS.get(name, name) for name in exporters},
        "runtimes": {str(target.deployment): grid.about_runtime(target.deployment) for target in by_runtime},
        "opsets": list(map(str, grid.opset_preference(targets))),
        "neverRan": {str(deployment): why for deployment, why in grid.never_ran(results).items()},
        "marks": grid.MARKS,
        "words": grid.PLAIN_WORDS,
    }


def _search_data(
    cases: Sequence[CaseSummary],
    answers: Mapping[str, Mapping[SafetyAnswer, Sequence[Target]]],
    numbers: Mapping[Target, int],
    zoo: Sequence[ZooModel],
) -> dict[str, object]:
    """The index for the search. Each case, target, set of targets and text is stored once, and has a number."""
    texts: dict[str, int] = {}
    target_sets: dict[tuple[int, ...], int] = {}
    ids = [*(case.id for case in cases), *(model.id for model in zoo)]
    places = {each: number for number, each in enumerate(ids)}

    def text(words: str) -> int:
        return texts.setdefault(words, len(texts))

    def worded(answer: SafetyAnswer) -> list[int]:
        return [*map(text, (answer.status, answer.level, answer.rest, answer.fix)), answer.finding]

    def target_set(targets: Iterable[Target]) -> int:
        return target_sets.setdefault(tuple(sorted({numbers[each] for each in targets})), len(target_sets))

    def where(is_wanted: Callable[[names.Mention], bool]) -> dict[str, list[int]]:
        chosen = {
            key: [places[each.case] for each in own if is_wanted(each)] for key, own in mentions.items()
        }
        return {key: own for key, own in chosen.items() if own}

    findings = [result for case in cases for result in case.original.values() if result.is_finding]
    subjects = [case.subject for case in cases if case.subject]
    mentions = names.index_names([case.id for case in cases], findings, subjects, zoo)
    known = known_errors.KnownErrors(findings, subjects, mentions)
    return {
        "cases": [
            [
                case.id,
                slug(case.id),
                text(_in_short(case)),
                [[*worded(answer), target_set(own)] for answer, own in answers[case.id].items()],
            ]
            for case in cases
        ],
        "zoo": [
            [
                model.id,
                model.anchor,
                text(model.summary),
                worded(model.answer),
                str(model.worst.result.target),
            ]
            for model in zoo
        ],
        "named": where(lambda each: each.named),
        "about": where(lambda each: each.about and not each.named),
        "calling": where(lambda each: not each.about),
        "kinds": [dataclasses.asdict(kind) for kind in known.kinds],
        "instances": {
            kind: {
                key: [[places[each.case], target_set(r.target for r in each.results)] for each in own]
                for key, own in by_key.items()
            }
            for kind, by_key in known.instances.items()
        },
        "texts": list(texts),
        "targetSets": list(target_sets),
        "cues": {
            each.case: each.cues
            for by_key in known.instances.values()
            for own in by_key.values()
            for each in own
            if each.cues
        },
        "patterns": {
            "noise": known_errors.NOISE,
            "quote": known_errors.QUOTE,
            "hasAnError": known_errors.HAS_AN_ERROR,
            "aroundName": names.AROUND_A_NAME,
        },
    }


def _in_short(case: CaseSummary) -> str:
    if case.architecture:
        return case.architecture.in_short()
    return "" if case.subject and case.family == OPERATORS else case.summary
