"""What a search that found nothing has covered, and the gaps that it has left."""

import collections
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

from everyshape.engine.binding import Binding
from everyshape.engine.comparator import Comparator, Constants
from everyshape.engine.graphs.base import Graph
from everyshape.evidence import Gap, Missing
from everyshape.protocol.reference import DataTest
from everyshape.search.cover import Hints
from everyshape.search.probe import Probe
from everyshape.search.trials import Outcome
from everyshape.sources.user_code import short_name
from everyshape.spec.domain import Domain, format_sizes
from everyshape.spec.trees import output_label
from everyshape.wording import some_of

Outcomes = Mapping[Probe, Outcome]
# A report stays a screen long.
_MOST_BRANCHES, _MOST_SPANS = 6, 3


def passes(outcomes: Outcomes) -> Outcomes:
    return {probe: outcome for probe, outcome in outcomes.items() if outcome.kind == "pass"}


def informative_inputs(outcomes: Outcomes, outputs: Sequence[str]) -> dict[str, int]:
    """For each output, the number of passing inputs on which it said something."""
    each = [dict(outcome.constants) for outcome in passes(outcomes).values()]
    return {name: _count_informative(name, each) for name in outputs}


def values_covered(graph: Graph, outcomes: Outcomes, hints: Hints, steps: int) -> list[str]:
    passed, declared = passes(outcomes), graph.answers.spec.signature.inputs
    tried = {probe.values for probe in passed}
    values = ["as make_inputs gives them, from random" if graph.answers.facts.has_input_hook else "random"]
    if hints.values and hints.values.served and () not in tried:
        values = []
    if any(probe.masks for probe in passed):
        values.append("padded masks")
    learnt = [name for name, tensor in graph.signature.inputs.items() if tensor.text != declared[name].text]
    values += [f"the whole table behind {name}" for name in learnt]
    values += [name for name, each in hints.classes.items() if not tried.isdisjoint(each)]
    if any(probe.values in tried for probe in hints.samples):
        values.append("real samples")
    if steps > 1:
        values.append(f"its own outputs, over {steps} steps")
    return values


def dim_gaps(domain: Domain, outcomes: Outcomes, reference: str, is_out_of_time: bool) -> Iterator[Gap]:
    """A dim that kept one size is no gap where no other was asked for, as under `--shapes 1`."""
    passed = [probe.sizes for probe in passes(outcomes)]
    for name in domain.dynamic if passed else ():
        only = passed[0][name]
        if any(sizes[name] != only for sizes in passed):
            continue
        if other := next((probe for probe in outcomes if probe.sizes[name] != only), None):
            yield Gap(
                Missing.DIM_NEVER_VARIED,
                f"{reference} works at only one size of {name}, {only}; at {format_sizes(other.sizes)}: "
                f"{outcomes[other].message}. Fix the dim (--dim {name}={only}), or describe its sizes with --where",
            )
        elif is_out_of_time:
            yield Gap(
                Missing.DIM_NEVER_VARIED, f"the time ran out while {name} was still {only}: raise --budget"
            )


def untried_sizes(domain: Domain, outcomes: Outcomes) -> Gap:
    """For a search whose time ran out."""
    parts = []
    for name in domain.dynamic:
        low, high = domain.ranges[name]
        tried = sorted({low - 1, high + 1, *(probe.sizes[name] for probe in outcomes)})
        spans = [(a + 1, b - 1) for a, b in itertools.pairwise(tried) if b - a > 1]
        widest = sorted(sorted(spans, key=lambda span: span[0] - span[1])[:_MOST_SPANS])
        text = ", ".join(f"{a}..{b}" if a < b else str(a) for a, b in widest)
        if len(spans) > _MOST_SPANS:
            text += f" and {len(spans) - _MOST_SPANS} narrower gaps"
        if spans:
            parts.append(f"{name}={text}")
    untried = "; ".join(parts) or "combinations of the sizes that were tried"
    return Gap(Missing.SOME_SIZES, f"the time budget ran out; untried: {untried}")


def output_gaps(
    graph: Graph, binding: Binding, comparator: Comparator, outcomes: Outcomes, faint: Collection[str]
) -> Iterator[Gap]:
    spec, passed = comparator.spec, passes(outcomes)
    outputs = comparator.compared(graph.example)
    # One input alone cannot show whether a single number varies.
    silent = [
        name for name, count in informative_inputs(outcomes, outputs).items() if not count and len(passed) > 1
    ]
    faint = [name for name in outputs if name in faint and name not in silent]
    copied = _copied_inputs(graph)
    if silent and silent == outputs:
        yield Gap(
            Missing.INFORMATION,
            f"nothing was shown: on all {len(passed)} inputs, every output was empty, not finite or the same constant. "
            "Load the model's trained weights, or give values that suit it, like --input 'x=float32[n]:0..255'",
        )
    elif faint and {*silent, *faint} >= set(outputs) and copied:
        yield Gap(
            Missing.INFORMATION,
            f"{some_of(copied)} never varied: {graph.example.name} took only the example's values. "
            "Give others with --samples or --make-inputs",
        )
    elif faint and {*silent, *faint} >= set(outputs):
        yield Gap(
            Missing.INFORMATION,
            "the inputs hardly reach any output: other values change none by much more than rounding does, as with "
            "untrained weights, so a wrong graph would agree too. Load the model's trained weights",
        )
    else:
        for names, why in [
            (silent, "always empty, not finite or the same constant"),
            (faint, "the inputs hardly reach it"),
        ]:
            if names:
                yield Gap(Missing.SILENT_OUTPUT, f"{_labels(names)}: {why}")
    for name in spec.ignore:
        yield Gap(Missing.IGNORED, f"{output_label(name)}: ignored")
    if lacking := [name for name in comparator.lacking if not spec.is_ignored(name)]:
        yield Gap(Missing.MODEL_OUTPUT, f"{_labels(lacking)}: not in the graph")
    # One for each output that is ignored may be that very output, under a name that does not say so.
    ignored = len(comparator.lacking) - len(lacking)
    if len(unbound := graph.unbound_outputs(binding)) > ignored:
        yield Gap(
            Missing.GRAPH_OUTPUT,
            f"the graph's output {some_of(unbound)} matches none of the model's, so it was never compared: "
            "say what it is with --map, or hold the graph to a model that returns it with --against",
        )
    padded = collections.defaultdict(list)
    for name in outputs:
        for mask, _ in comparator.padding.axes.get(name, ()):
            padded[mask].append(name)
    for mask, names in padded.items():
        yield Gap(
            Missing.IGNORED,
            f"{_labels(names)} where {mask} is {int(spec.signature.inputs[mask].marks_padding)}",
        )
    if ties := sum(outcome.ties for outcome in passed.values()):
        yield Gap(Missing.TIES, f"{ties} elements that took another valid choice in a tie")


def input_gaps(graph: Graph, binding: Binding, outcomes: Outcomes) -> Iterator[Gap]:
    for name in _copied_inputs(graph):
        text = (
            f"{name} was made from the example's values: {graph.example.name} rejects those that were drawn"
        )
        yield Gap(Missing.OTHER_NUMBERS, text)
    for name, tensor in binding.fixed.items():
        yield Gap(
            Missing.OTHER_NUMBERS, f"the graph's input {name} was {tensor.array.tolist()!r:.40} in every run"
        )
    reasons = collections.Counter(
        outcome.message for outcome in outcomes.values() if outcome.kind == "untried"
    )
    for reason, count in reasons.most_common(_MOST_SPANS):
        yield Gap(Missing.SOME_INPUTS, f"{count} of {len(outcomes)} inputs could not be judged: {reason}")


def branch_gaps(graph: Graph, one_sided: Sequence[DataTest]) -> list[Gap]:
    return [Gap(Missing.BRANCH, text) for text in _untaken(graph, one_sided)]


def unsettled_branches(graph: Graph, tests: Sequence[DataTest]) -> list[Gap]:
    advice = (
        "and forcing it changes the answer. Give an input that takes it with --samples, "
        "or a range in --input that rules it out"
    )
    return [Gap(Missing.SIDE, f"{text}, {advice}") for text in _untaken(graph, tests)]


def _untaken(graph: Graph, tests: Sequence[DataTest]) -> list[str]:
    def named(test: DataTest) -> str:
        if test.place.file:
            return f"the branch on data at {short_name(test.place.file, graph.cell.problem.path)}:{test.place.line}"
        return f"the {'If' if test.place.node else 'branch'} that depends on {some_of(test.sources)}"

    branches = list(dict.fromkeys(map(named, tests)))[:_MOST_BRANCHES]
    return [f"no input took {branch} the other way" for branch in branches]


def _copied_inputs(graph: Graph) -> list[str]:
    return [name for name, tensor in graph.signature.inputs.items() if "example" in tensor.traits]


def _labels(outputs: Sequence[str]) -> str:
    return some_of([output_label(name) for name in outputs])


def _count_informative(name: str, each: Sequence[Constants]) -> int:
    """A constant is informative too, where other inputs gave another."""
    values = [constants.get(name, "varies") for constants in each]
    numbers = [value for value in values if value is not None]
    return len(numbers) if len(set(numbers)) > 1 or "varies" in numbers else 0
