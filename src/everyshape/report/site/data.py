"""What the site's scripts are given. Every word of an answer and every rule of a match is decided here."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from everyshape.report import grid, setups
from everyshape.report.answers import Answer
from everyshape.report.case_summary import CaseSummary
from everyshape.report.generated import slug
from everyshape.report.known import errors, names
from everyshape.report.phrases import torches_of
from everyshape.results.result import Result, Target


def page_of(case_id: str) -> str:
    return f"cases/{slug(case_id)}.html"


def setup_data(results: Sequence[Result], targets: Sequence[Target]) -> dict[str, object]:
    by_runtime = sorted(targets, key=lambda target: target.order()[2])
    exporters = dict.fromkeys(
        target.exporter or "file" for target in sorted(targets, key=lambda t: t.order()[3:])
    )
    usual = setups.usual_targets(targets)[0]
    return {
        "targets": [[t.torch, t.exporter or "file", str(t.opset or ""), str(t.deployment)] for t in targets],
        "usual": {"torch": usual.torch, "runtime": str(usual.deployment)},
        "torches": [[torch, setups.default_exporter(torch)] for torch in reversed(torches_of(targets))],
        "exporters": {name: setups.EXPORTERS.get(name, name) for name in exporters},
        "runtimes": {
            str(target.deployment): setups.about_runtime(target.deployment) for target in by_runtime
        },
        "opsets": list(map(str, setups.opset_preference(targets))),
        "neverRan": {str(deployment): why for deployment, why in grid.never_ran(results).items()},
        "marks": grid.MARKS,
        "words": grid.PLAIN_WORDS,
    }


def search_data(
    cases: Sequence[CaseSummary],
    answers: Mapping[str, Mapping[Answer, Sequence[Target]]],
    numbers: Mapping[Target, int],
) -> dict[str, object]:
    """Cases, targets and texts stand once, and elsewhere by their numbers."""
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
    known = errors.KnownErrors(findings, subjects, mentions)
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
        "patterns": {"noise": errors.NOISE, "quote": errors.QUOTE, "aroundName": names.AROUND_A_NAME},
    }


def _where(
    mentions: Mapping[str, Sequence[names.Mention]], about: bool
) -> Iterator[tuple[str, list[names.Mention]]]:
    for key, own in mentions.items():
        if chosen := [each for each in own if each.about == about]:
            yield key, chosen
