"""Near sizes: the example, the boundaries, the other side of each branch on a size, and sizes drawn at random."""

import dataclasses
from collections.abc import Sequence

from everyshape.engine.binding import Binding
from everyshape.engine.dims import DimReport
from everyshape.engine.graphs.base import Graph
from everyshape.engine.served_values import Served
from everyshape.engine.watcher import watching_branches
from everyshape.options import Options
from everyshape.plan.extremes import safe_classes
from everyshape.plan.steering import Steering, can_judge_equal_values, compared_values, keeps_loops, steer
from everyshape.plan.values import probes_of_samples, with_other_values
from everyshape.problem import InputSpec
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.search.cover import Hints, breaking, cover, other_paths
from everyshape.search.generate import generate
from everyshape.search.lines import Point
from everyshape.search.probe import MASK_ROWS, Probe, mask_rows
from everyshape.search.recipes import (
    ALL_INPUTS,
    ValueHints,
    Values,
    extreme_classes,
    ordinary_classes,
    values_of,
)
from everyshape.search.run import ProbePlan
from everyshape.spec.errors import InputError, hint
from everyshape.spec.signature import Signature

# One in this many shapes is drawn by Hypothesis, to reach what no rule of ours would.
_DRAWN_EVERY = 3


def plan_probes(
    signature: Signature, most: int, seed: int, hints: Hints, replay: Sequence[Probe] = ()
) -> ProbePlan:
    """The probes of a search of at `most` this many shapes. Those to `replay` may lie beyond the near sizes."""
    points, is_whole = cover(signature, _covered_share(most), seed, hints)
    given = [*replay, *(probe for probe in hints.samples if probe.sizes in signature.domain)]
    served = dict(hints.values.served) if hints.values else {}
    padded = dict.fromkeys(
        Probe.at(signature.example, seed, mask_rows(signature, rows), served) for rows in MASK_ROWS
    )
    drawn = generate(signature, most // _DRAWN_EVERY, seed, hints.values)
    return ProbePlan(
        most_shapes=most,
        first=[Probe.at(signature.example, seed, values=served), *given],
        padded=[probe for probe in padded if probe.masks],
        covering=[Probe.at(point, seed, values=served) for point in points],
        is_whole=is_whole,
        other_values=list(with_other_values(signature, hints, points, seed)),
        drawn=[dataclasses.replace(probe, values=probe.values or values_of(served)) for probe in drawn],
        served=values_of(served),
    )


def asked_replay(options: Options, spec: InputSpec) -> list[Probe]:
    """The probe that the `--replay` flags describe, if they were given. Raises InputError."""
    if not (
        options.replay or options.replay_mask or options.replay_values or options.replay_seed is not None
    ):
        return []
    signature = spec.signature
    far = {
        name: size
        for name, size in options.replay.items()
        if name in spec.beyond and size <= spec.beyond[name]
    }
    ranges = {
        name: (low, max(high, far.get(name, 0))) for name, (low, high) in signature.domain.ranges.items()
    }
    try:
        sizes = Signature(**{**signature.to_json(), "dims": ranges}).with_example(options.replay).example
    except InputError as error:
        raise InputError(str(error).replace("the example", "--replay")) from None
    masks = [name for name, tensor in signature.inputs.items() if tensor.is_mask]
    for name in options.replay_mask:
        if name not in masks:
            raise InputError(f"--replay-mask names no mask[...] input: {name!r}; {hint(name, masks)}")
    for name in options.replay_values:
        if name not in (ALL_INPUTS, *signature.inputs):
            raise InputError(
                f"--replay-values names no input with values: {name!r}; {hint(name, signature.inputs)}"
            )
    rows = {name: text.split("+") for name, text in options.replay_mask.items()}
    recipes = {name: text.split("+") for name, text in options.replay_values.items()}
    return [
        Probe.at(
            sizes, abs(options.seed if options.replay_seed is None else options.replay_seed), rows, recipes
        )
    ]


class HintFinder:
    """Where the graphs of one problem are likeliest to be wrong. The model's branches are read once for all of them."""

    def __init__(self) -> None:
        self._other_paths: list[Point] | None = None
        self._steering: dict[str, Steering] = {}

    def steering(self, graph: Graph, binding: Binding) -> Steering:
        """Graphs that make no tests of their own on values share it."""
        facts = graph.described
        traits = [compared_values(graph, binding), keeps_loops(graph), can_judge_equal_values(graph)]
        key = repr([facts.conditions and facts.digest, *traits])
        if key not in self._steering:
            self._steering[key] = steer(graph, binding)
        return self._steering[key]

    def find(
        self,
        graph: Graph,
        binding: Binding,
        dims: DimReport,
        served: Served | None,
        edges: Sequence[Point] | None,
    ) -> Hints:
        """`edges` are points beside the model's branches on sizes, where a symbolic run has found those.

        A narrow graph is given the values that are `served`. Those on a threshold would show only its rounding.
        """
        signature, options, answers = graph.signature, graph.workspace.options, graph.answers
        constants = [*answers.survey.constants, *(n for n in graph.guards.constants if n > 1)]
        values = self.steering(graph, binding).hints
        samples = probes_of_samples(answers)
        if served:
            informative = values.informative if served.takes_normal else ()
            normal: tuple[Values, ...] = ((),) if served.values and served.takes_normal else ()
            values = ValueHints(
                informative=informative, also=normal, tries_equal_values=False, served=served.values
            )
            samples = samples[0 if served.takes_example else 1 :]
        extreme = extreme_classes(signature) if options.values == "extreme" else {}
        classes = {**ordinary_classes(signature, values), **safe_classes(answers, extreme)}
        hints = Hints(dims.bounds, constants, [], classes, values, answers.is_costly, samples)
        covered = _covered_share(answers.spec.most_shapes(options))
        if options.budget is None and signature.domain.points(covered) is not None:
            return hints  # Every shape will be tried.
        if self._other_paths is None and edges is None:
            # Tracing the module takes a second copy of its weights.
            is_traced = graph.cell.problem.has_torch_model and not answers.is_huge
            self._other_paths = _other_sides_of_branches(graph) if is_traced else []
        unguarded = breaking(signature.domain, signature.example, graph.guards.guards)
        return dataclasses.replace(hints, points=[*unguarded, *(edges or self._other_paths or ())])


def _covered_share(most: int) -> int:
    return most - most // _DRAWN_EVERY


def _other_sides_of_branches(graph: Graph) -> list[Point]:
    """Points at which the module's branches on sizes go another way than at the example."""
    signature = graph.answers.signature
    try:
        with watching_branches(graph) as tests_at:
            return other_paths(signature.domain, signature.example, tests_at)
    except (LibraryError, WorkerLost):
        return []
