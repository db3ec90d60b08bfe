"""What a pass covered, and what it did not."""

from collections.abc import Sequence

from everyshape.engine.graphs.base import Graph
from everyshape.engine.informative import count_informative
from everyshape.protocol.reference import DataTest
from everyshape.results.result import Coverage
from everyshape.search.cover import Hints
from everyshape.search.trials import Trials
from everyshape.sources.subject import Subject
from everyshape.sources.user_code import short_name
from everyshape.spec.trees import output_label

_MOST_NAMED = 6


def coverage(graph: Graph, trials: Trials, hints: Hints) -> Coverage:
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
    ]
    constants = [dict(outcome.constants) for outcome in passed.values()]
    outputs = [name for name in graph.example.outputs if not graph.answers.is_ignored(name)]
    informative = {name: count_informative(name, constants) for name in outputs}
    silent = [output_label(name) for name, count in informative.items() if not count and len(passed) > 1]
    named = ", ".join(silent[:_MOST_NAMED]) + (
        f" and {len(silent) - _MOST_NAMED} more" * (len(silent) > _MOST_NAMED)
    )
    ties = sum(outcome.ties for outcome in passed.values())
    uncompared = [
        *([f"{named}: always empty, not finite or the same constant"] if silent else []),
        *(f"{output_label(name)}: ignored" for name in case.ignore),
        *(f"{output_label(name)} where {mask} is 0" for name, mask in case.ignore_padding.items()),
        *([f"{ties} elements that took another valid choice in a tie"] if ties else []),
    ]
    if graph.answers.facts.has_input_hook:
        values = ["as make_inputs gives them, from " + values[0], *values[1:]]
    return Coverage(values=values, informative=informative, uncompared=uncompared)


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
