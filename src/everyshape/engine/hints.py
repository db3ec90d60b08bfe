"""Where a graph is likeliest to be wrong, by what its export assumed and what its model does."""

import dataclasses

from everyshape.engine.caveats import safe_classes
from everyshape.engine.dims import DimReport
from everyshape.engine.graphs.base import Graph
from everyshape.engine.steering import Steering, steer
from everyshape.engine.watcher import open_watcher
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.watcher import WatchBranches
from everyshape.search.branches import breaking, other_paths
from everyshape.search.cover import Hints, Point
from everyshape.search.probe import Probe
from everyshape.search.run import cover_share
from everyshape.search.value_classes import extreme_classes, ordinary_classes

# Tracing the module takes a second copy of its weights.
_LARGEST_TRACED_BYTES = 2**30


class HintFinder:
    """The hints for the graphs of one subject, whose branches are read once for all of them."""

    def __init__(self) -> None:
        self._other_paths: list[Point] | None = None
        self._steering: Steering | None = None

    def steering(self, graph: Graph) -> Steering:
        self._steering = self._steering or steer(graph.answers)
        return self._steering

    def find(self, graph: Graph, dims: DimReport) -> Hints:
        signature, settings = graph.signature, graph.workspace.settings
        constants = [*graph.answers.survey.constants, *(n for n in graph.assumptions.constants if n > 1)]
        values = self.steering(graph).hints
        extreme = extreme_classes(signature) if settings.values == "extreme" else {}
        classes = {**ordinary_classes(signature, values), **safe_classes(graph.answers, extreme)}
        hints = Hints(dims.bounds, constants, [], classes, values, graph.answers.is_costly)
        if settings.budget is None and signature.domain.points(cover_share(settings.shapes)) is not None:
            return hints  # Every shape will be tried.
        if self._other_paths is None:
            small = graph.answers.facts.weight_bytes < _LARGEST_TRACED_BYTES
            self._other_paths = _other_sides_of_branches(graph) if small else []
        unguarded = breaking(signature.domain, signature.example, graph.assumptions.guards)
        return dataclasses.replace(hints, points=[*unguarded, *self._other_paths])


def _other_sides_of_branches(graph: Graph) -> list[Point]:
    """Points at which the module's branches on sizes go another way than at the example."""
    answers, signature = graph.answers, graph.answers.signature
    axes = [axis for tensor in signature.inputs.values() for axis in tensor.shape]
    dynamic = [axis for axis in axes if axis.names & set(signature.domain.dynamic)]
    try:
        with open_watcher(graph, graph.cell.subject.model()) as watcher:

            def tests_at(point: Point) -> list[str]:
                inputs = answers.inputs(Probe.at(point, answers.seed))
                return watcher.call(WatchBranches(inputs, {axis.text: axis(point) for axis in dynamic}))

            return other_paths(signature.domain, signature.example, tests_at)
    except (LibraryError, WorkerLost):
        return []
