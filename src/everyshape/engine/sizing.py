"""What is known of a problem at any sizes without running it there: the dry runs of both sides, and the cost."""

import contextlib
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from everyshape.engine.binding import Binding
from everyshape.engine.dry_runs import DryRunner, GraphDryRunner
from everyshape.engine.graphs.base import Graph
from everyshape.protocol.dry_run import MOST_KNOWN_ELEMENTS, TRANSFER_WORK, DryRun, SizeTest
from everyshape.search.cost import WorkEstimate
from everyshape.search.probe import Probe, Shape, make_dry_inputs
from everyshape.spec.expression import Sizes

# A worker holds about this many tensors of the largest size at once: an operator's operands and its result.
_LARGEST_AT_ONCE = 3


class RunCost(NamedTuple):
    """The work of one run on either side, and the bytes that a worker needs for it."""

    work: float
    memory: float


class Sizing(contextlib.AbstractContextManager["Sizing"]):
    """The dry runs of one graph and of its reference, each made once. An exit ends the workers, and keeps the answers.

    Every cost that a dry run shows is added to `estimate`.
    """

    def __init__(self, graph: Graph, binding: Binding, estimate: WorkEstimate) -> None:
        self._answers, self._signature, self.estimate = graph.answers, graph.signature, estimate
        self._model = graph.answers.dry_runs
        self._graph: DryRunner | None = None
        if graph.artifact:
            outputs = dict(
                zip(graph.artifact.outputs, binding.outputs or graph.example.outputs, strict=False)
            )
            self._graph = GraphDryRunner(graph.workspace, graph.path, binding.inputs, outputs, binding.fixed)
        self._of_graph: dict[Shape, DryRun] = {}

    def __exit__(self, *exception: object) -> None:
        for runner in filter(None, (self._model, self._graph)):
            runner.__exit__(None, None, None)

    @property
    def has_model(self) -> bool:
        """Whether there is anything but the graph itself to make dry runs of."""
        return self._model is not None

    def model(self, sizes: Sizes, most_known: int = MOST_KNOWN_ELEMENTS) -> DryRun:
        return self._model.run(sizes, most_known) if self._model else DryRun()

    def graph(self, sizes: Sizes) -> DryRun:
        key = tuple(sizes.items())
        if key not in self._of_graph and self._graph:
            inputs = make_dry_inputs(
                self._signature, Probe.at(sizes, self._answers.seed), MOST_KNOWN_ELEMENTS
            )
            self._of_graph[key] = self._graph.run(inputs)
        return self._of_graph.get(key, DryRun())

    def both(self, sizes: Sizes) -> tuple[DryRun, DryRun]:
        """The model's and the graph's, which two workers make at once."""
        with ThreadPoolExecutor(1) as helper:
            of_graph = helper.submit(self.graph, sizes)
            return self.model(sizes), of_graph.result()

    def tests(self, sizes: Sizes) -> list[SizeTest] | None:
        """The tests on sizes that hold on the model's path here, if a symbolic run can be made."""
        return self._model.tests(sizes) if self._model else None

    def cost(self, sizes: Sizes, is_usual: bool = False) -> RunCost:
        """Counted where a dry run gets through, and else scaled from the nearest sizes whose cost is known.

        Where the model's path `is_usual`, the graph's dry run will do, which is the quicker.
        """
        model = DryRun() if is_usual and self.graph(sizes).is_whole else self.model(sizes)
        runs = [model] if model.is_whole else [model, self.graph(sizes)]
        given = [tensor.shape_at(sizes) for tensor in self._signature.inputs.values()]
        moved = sum(map(math.prod, [*given, *runs[-1].shapes.values()]))
        work = max(run.work for run in runs) + TRANSFER_WORK * moved
        if runs[-1].is_whole and (model.is_whole or not model.path):
            self.estimate.add(sizes, work)
        else:
            work = max(work, self.estimate.at(sizes))
        largest = max(self._signature.bytes_at(sizes), *(run.largest for run in runs))
        return RunCost(work, _LARGEST_AT_ONCE * largest)

    def shapes_differ(self, sizes: Sizes) -> Mapping[str, tuple[tuple[int, ...], tuple[int, ...]]]:
        """The graph's shape and the model's, of each output for which they differ."""
        model, graph = self.both(sizes)
        shared = model.shapes.keys() & graph.shapes.keys()
        return {
            name: (graph.shapes[name], shape)
            for name, shape in model.shapes.items()
            if name in shared and shape != graph.shapes[name] and not self._answers.spec.is_ignored(name)
        }
