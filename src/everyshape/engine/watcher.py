"""A second copy of the model, for watching it run. Tracing must not disturb the reference."""

import contextlib

from everyshape.engine.graphs.base import Graph
from everyshape.processes.worker import Worker
from everyshape.protocol.watcher import OpenWatcher
from everyshape.sources.subject import ModelSpec


def open_watcher(graph: Graph, model: ModelSpec, until: float | None = None) -> Worker:
    """A worker that answers the requests in `protocol.watcher`."""
    workspace, cell = graph.workspace, graph.cell
    worker = workspace.workers.start(workspace.torch_of(cell), "watching", cell.graph_source.preload)
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(worker).call(OpenWatcher(model, workspace.settings.threads), until)
        cleanup.pop_all()
    return worker
