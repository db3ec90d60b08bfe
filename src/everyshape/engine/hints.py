"""Where a graph is likeliest to be wrong, by what its export assumed and what its model does."""

import dataclasses

from everyshape.engine.caveats import safe_classes
from everyshape.engine.dims import DimReport
from everyshape.engine.graphs.base import Graph
from everyshape.engine.steering import Steering, steer
from everyshape.engine.watcher import watching_branches
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.search.cover import Hints, Point, breaking, other_paths
from everyshape.search.probe import Probe
from everyshape.search.recipes import ALL_INPUTS, ValueHints, extreme_classes, ordinary_classes, step
from everyshape.search.run import cover_share


class HintFinder:
    """The hints for the graphs of one subject, whose branches are read once for all of them."""

    def __init__(self) -> None:
        self._other_paths: list[Point] | None = None
        self._steering: Steering | None = None

    def steering(self, graph: Graph) -> Steering:
        self._steering = self._steering or steer(graph.answers)
        return self._steering

    def find(self, graph: Graph, dims: DimReport, is_reduced: bool) -> Hints:
        """Where the graph's precision `is_reduced`, values on a threshold or near zero would show only that."""
        signature, settings = graph.signature, graph.workspace.settings
        constants = [*graph.answers.survey.constants, *(n for n in graph.assumptions.constants if n > 1)]
        values = self.steering(graph).hints
        if is_reduced:
            values = ValueHints(informative=values.informative, knows_ties=False)
        extreme = extreme_classes(signature) if settings.values == "extreme" else {}
        classes = {**ordinary_classes(signature, values), **safe_classes(graph.answers, extreme)}
        hints = Hints(dims.bounds, constants, [], classes, values, graph.answers.is_costly, _samples(graph))
        if (
            settings.budget is None
            and signature.domain.points(cover_share(settings.shapes_for(graph.cell.subject))) is not None
        ):
            return hints  # Every shape will be tried.
        if self._other_paths is None:
            # Tracing the module takes a second copy of its weights.
            is_traced = graph.answers.reference.has_torch_model and not graph.answers.is_huge
            self._other_paths = _other_sides_of_branches(graph) if is_traced else []
        unguarded = breaking(signature.domain, signature.example, graph.assumptions.guards)
        return dataclasses.replace(hints, points=[*unguarded, *self._other_paths])


def _samples(graph: Graph) -> list[Probe]:
    signature, probes = graph.signature, []
    for number, sample in enumerate(graph.answers.samples):
        sizes = signature.sizes_of({name: tensor.array.shape for name, tensor in sample.items()})
        values = {ALL_INPUTS: [step("sample", number)]}
        probes.append(Probe.at(sizes or signature.example, graph.answers.seed, values=values))
    return probes


def _other_sides_of_branches(graph: Graph) -> list[Point]:
    """Points at which the module's branches on sizes go another way than at the example."""
    signature = graph.answers.signature
    try:
        with watching_branches(graph) as tests_at:
            return other_paths(signature.domain, signature.example, tests_at)
    except (LibraryError, WorkerLost):
        return []
