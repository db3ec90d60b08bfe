"""What a pass covered, and what it did not."""

from collections.abc import Sequence

from everyshape.compare.precision import Closeness
from everyshape.engine.graphs.base import Graph
from everyshape.engine.informative import count_informative
from everyshape.engine.judge import Judge
from everyshape.protocol.reference import DataTest
from everyshape.results.result import Coverage, Precision
from everyshape.search.cover import Hints
from everyshape.search.trials import Trials
from everyshape.sources.subject import Subject
from everyshape.sources.user_code import short_name
from everyshape.spec.trees import output_label

_MOST_NAMED, _MOST_OUTPUTS = 6, 3


def coverage(graph: Graph, trials: Trials, hints: Hints, judge: Judge, steps: int) -> Coverage:
    case = graph.cell.subject.case
    passed = {probe: outcome for probe, outcome in trials.outcomes.items() if outcome.kind == "pass"}
    tried = {probe.values for probe in passed}
    classes = [name for name, each in hints.classes.items() if not tried.isdisjoint(each)]
    declared = case.signature.inputs
    learnt = [name for name, tensor in graph.signature.inputs.items() if tensor.text != declared[name].text]
    values = [
        "random",
        *(["padded masks"] if any(probe.masks for probe in passed) else []),
        *(f"the whole table behind {name}" for name in learnt),
        *classes,
        *(["real samples"] if any(probe.values in tried for probe in hints.samples) else []),
        *([f"its own outputs, over {steps} steps"] if steps > 1 else []),
    ]
    constants = [dict(outcome.constants) for outcome in passed.values()]
    outputs = [
        name
        for name in graph.example.outputs
        if not graph.answers.is_ignored(name) and name not in judge.lacking
    ]
    informative = {name: count_informative(name, constants) for name in outputs}
    silent = [output_label(name) for name, count in informative.items() if not count and len(passed) > 1]
    lacking = [output_label(name) for name in judge.lacking if not graph.answers.is_ignored(name)]
    padded: dict[str, list[str]] = {}
    for name, masks in judge.padding.axes.items():
        for mask, _ in masks if name in outputs else ():
            padded.setdefault(mask, []).append(output_label(name))
    ties = sum(outcome.ties for outcome in passed.values())
    uncompared = [
        *([f"{_some(silent)}: always empty, not finite or the same constant"] if silent else []),
        *(f"{output_label(name)}: ignored" for name in case.ignore),
        *([f"{_some(lacking)}: not in the graph"] if lacking else []),
        *(
            f"{_some(names)} where {mask} is {int(declared[mask].marks_padding)}"
            for mask, names in padded.items()
        ),
        *([f"{ties} elements that took another valid choice in a tie"] if ties else []),
    ]
    if graph.answers.facts.has_input_hook:
        values = ["as make_inputs gives them, from " + values[0], *values[1:]]
    return Coverage(values=values, informative=informative, uncompared=uncompared)


def _some(labels: Sequence[str]) -> str:
    more = len(labels) - _MOST_OUTPUTS
    return ", ".join(labels[:_MOST_OUTPUTS]) + f" and {more} more" * (more > 0)


def precision(kind: str, trials: Trials) -> Precision | None:
    """How near a graph of reduced precision came, on the inputs on which it passed."""
    passed = {probe: o.closeness for probe, o in trials.outcomes.items() if o.kind == "pass" and o.closeness}
    if not passed:
        return None
    total, worst = sum(passed.values(), Closeness()), max(passed, key=lambda probe: passed[probe].error)
    top1 = round(total.same / total.choices, 4) if total.choices else None
    return Precision(
        kind=kind, error=float(f"{total.error:.3g}"), at=worst.sizes, cosine=round(total.cosine, 6), top1=top1
    )


def branch_notes(subject: Subject, one_sided: Sequence[DataTest]) -> list[str]:
    lines = dict.fromkeys(
        f"{short_name(test.place.file, subject.path)}:{test.place.line}"
        for test in one_sided
        if test.place.file
    )
    return [
        f"no input took the branch on data at {line} the other way, and an export keeps only the side that it saw"
        for line in list(lines)[:_MOST_NAMED]
    ]
