"""A second copy of the model, for watching it run. Tracing must not disturb the reference."""

import contextlib
from collections.abc import Callable, Iterator

from everyshape.engine.graphs.base import Graph
from everyshape.processes.services import WatcherService
from everyshape.processes.worker import Worker
from everyshape.search.lines import Point
from everyshape.search.probe import Probe
from everyshape.sources.base import ModelSpec


def open_watcher(graph: Graph, model: ModelSpec, until: float | None = None) -> Worker[WatcherService]:
    """A worker that answers the requests in `protocol.watcher`."""
    workspace, cell = graph.workspace, graph.cell
    worker = workspace.workers.start(workspace.torch_of(cell), "watching", cell.preload)
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(worker).by(until).open(model, workspace.threads)
        cleanup.pop_all()
    return worker


@contextlib.contextmanager
def watching_branches(graph: Graph) -> Iterator[Callable[[Point], list[str]]]:
    """A function that gives the tests on sizes that hold on a point's path. Raises LibraryError or WorkerLost."""
    answers, signature = graph.answers, graph.answers.signature
    axes = [axis for tensor in signature.inputs.values() for axis in tensor.shape]
    dynamic = [axis for axis in axes if axis.names & set(signature.domain.dynamic)]
    with open_watcher(graph, graph.cell.problem.model_spec()) as watcher:

        def tests_at(point: Point) -> list[str]:
            inputs = answers.inputs(Probe.at(point, answers.seed))
            return watcher.service.branches(inputs, {axis.text: axis(point) for axis in dynamic})

        yield tests_at
