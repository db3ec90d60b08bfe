"""The table as a static site, which needs no server and no network.

The wording of every answer and the rules of every match are decided here, and given to its scripts as data.
"""

import collections
import dataclasses
import functools
import importlib.resources
import itertools
import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jinja2
import pygments
from markupsafe import Markup
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from everyshape.atlas.catalog import FAMILIES, left_out
from everyshape.report.picture import with_example
from everyshape.results.result import Result, Target, numbers_in
from everyshape.sources.subject import Subject
from everyshape.spec.errors import InputError
from everyshape.spec.runtime_names import split_runtime
from everyshape.stacks.catalog import DEFAULT_TORCH
from everyshape.table import grid, known_errors, names
from everyshape.table.answers import SafetyAnswer, answers_of
from everyshape.table.case_summary import CaseSummary, by_family, summarise_cases
from everyshape.table.diff import DiffRow, Transition, diff, sections
from everyshape.table.generated import NOTICE, GeneratedFiles, slug
from everyshape.table.phrases import count, torches_of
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
    environment, changes = _environment(project), _upgrades(results)
    environment.globals.update(targets=targets, numbers=numbers, usual=grid.usual_targets(targets)[0])
    pages = {case.id: _page_of(case.id) for case in cases}
    environment.globals.update(pages=pages, upgrades=changes, has_zoo=bool(zoo))
    environment.filters.update(linked=functools.partial(_linked, pages))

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
        "cases.js": _script("KNOWN", _search_data(cases, answers, numbers)),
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
        notice=NOTICE, grid=grid, count=count, project=project, check=known_errors.CHECK
    )
    environment.filters.update(
        slug=slug, python=_python, prose=_prose, with_example=with_example, quoted=shlex.quote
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


def _page_of(case_id: str) -> str:
    return f"cases/{slug(case_id)}.html"


def _setup_data(results: Sequence[Result], targets: Sequence[Target]) -> dict[str, object]:
    by_runtime = sorted(targets, key=lambda target: target.order()[2])
    exporters = dict.fromkeys(
        target.exporter or "file" for target in sorted(targets, key=lambda t: t.order()[3:])
    )
    usual = grid.usual_targets(targets)[0]
    return {
        "targets": [[t.torch, t.exporter or "file", str(t.opset or ""), str(t.deployment)] for t in targets],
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
) -> dict[str, object]:
    """The index for the search. Each case, target and text is stored once, and referred to by its number."""
    texts: dict[str, int] = {}
    by_id = {case.id: (number, case) for number, case in enumerate(cases)}

    def text(words: str) -> int:
        return texts.setdefault(words, len(texts))

    def place(case_id: str, results: Sequence[Result]) -> list[int]:
        """The number of a case, and then those of the findings that these results are in."""
        number, case = by_id[case_id]
        return [number, *sorted(set(map(case.finding_number, results)))]

    findings = [result for case in cases for result in case.original.values() if result.is_finding]
    subjects = [case.subject for case in cases if case.subject]
    mentions = names.index_names(by_id, findings, subjects)
    known = known_errors.KnownErrors(findings, subjects, mentions)
    rows = [
        [
            case.id,
            slug(case.id),
            text("" if case.subject and case.family == "op" else case.summary),
            [
                [
                    *map(text, (each.status, each.level, each.rest, each.fix)),
                    each.finding,
                    [numbers[t] for t in own],
                ]
                for each, own in answers[case.id].items()
            ],
        ]
        for case in cases
    ]
    return {
        "cases": rows,
        "texts": list(texts),
        "about": {
            key: [place(each.case, each.findings) for each in own]
            for key, own in _where(mentions, about=True)
        },
        "calling": {key: [by_id[each.case][0] for each in own] for key, own in _where(mentions, about=False)},
        "kinds": [dataclasses.asdict(kind) for kind in known.kinds],
        "instances": {
            kind: {key: [place(each.case, each.results) for each in own] for key, own in by_key.items()}
            for kind, by_key in known.instances.items()
        },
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
            "aroundName": names.AROUND_A_NAME,
        },
    }


def _where(
    mentions: Mapping[str, Sequence[names.Mention]], about: bool
) -> Iterator[tuple[str, list[names.Mention]]]:
    for key, own in mentions.items():
        if chosen := [each for each in own if each.about == about]:
            yield key, chosen


class NamedVersion(NamedTuple):
    """A version of the `part` of a target: as `diff` takes its `name`, and as a reader knows it."""

    part: str
    name: str
    label: str


@dataclass(frozen=True)
class Upgrade:
    """The changes from `old` to `new` under their headings, and the cells of each kind that ran on both."""

    old: NamedVersion
    new: NamedVersion
    changes: dict[str, list[DiffRow]]
    counts: Mapping[str, int]

    @property
    def page(self) -> str:
        return f"upgrades/{slug(f'{self.old.name} to {self.new.name}')}.html"


class Upgrades(NamedTuple):
    """The lines of versions that can be compared, each ordered pair on a line, and the one to show first."""

    lines: list[list[NamedVersion]]
    pairs: list[Upgrade]
    usual: Upgrade | None


def _upgrades(results: Sequence[Result]) -> Upgrades:
    sides: dict[NamedVersion, list[Result]] = collections.defaultdict(list)
    ran = {r.runtime: r.versions.get("runtime") for r in results if r.status != "skip" and not r.after}
    lines: dict[str, set[NamedVersion]] = collections.defaultdict(set)
    for result in results:
        versions = {"torch": NamedVersion("torch", result.torch, f"torch {result.torch}")}
        if (label := ran.get(result.runtime)) and not result.after:
            versions[split_runtime(result.runtime)[0]] = NamedVersion("runtime", result.runtime, label)
        for line, version in versions.items():
            lines[line].add(version)
            sides[version].append(result)
    ordered = [
        sorted(line, key=lambda v: (numbers_in(v.label), v.name)) for line in lines.values() if len(line) > 1
    ]
    pairs = [_upgrade(*pair, sides) for line in ordered for pair in itertools.permutations(line, 2)]
    to_newest = [each for each in pairs if each.new == ordered[0][-1]]
    from_default = [each for each in to_newest if each.old.name == DEFAULT_TORCH]
    usual = next(iter(from_default or to_newest[-1:]), None)
    return Upgrades(ordered, pairs, usual)


def _upgrade(old: NamedVersion, new: NamedVersion, sides: Mapping[NamedVersion, Sequence[Result]]) -> Upgrade:
    as_old: dict[str, Any] = {old.part: old.name}
    as_new: dict[str, Any] = {new.part: new.name}
    shared = {target._replace(**as_old) for target in {result.target for result in sides[new]}}
    before = [result for result in sides[old] if result.target in shared]
    shared = {target._replace(**as_new) for target in {result.target for result in before}}
    after = [result for result in sides[new] if result.target in shared]
    on_one_side = (Transition.NEW, Transition.NOT_RUN)
    pairs = [pair for pair in diff(before, after, **as_new) if pair.kind not in on_one_side]
    found = dict(sections(pairs))
    changed = found.pop("Changed", [])
    changes = {
        "Regressed": found.pop("Regressed", []),
        "Errors that become silent wrong answers": [
            each for each in changed if _now(each).status == "mismatch"
        ],
        "Faults that become crashes": [each for each in changed if _now(each).is_crash],
        "Changed otherwise": [c for c in changed if _now(c).status != "mismatch" and not _now(c).is_crash],
        **found,
    }
    counts = collections.Counter(pair.kind for pair in pairs)
    changes = {title: own for title, own in changes.items() if own}
    return Upgrade(old, new, changes, {kind.value: counts[kind] for kind in Transition if counts[kind]})


def _now(change: DiffRow) -> Result:
    return next(pair.new for pair in change.pairs if pair.new)
