"""Start a job's fork servers together, ahead of their turns: their imports are most of a small check's time."""

from everyshape.api.job import Job
from everyshape.engine.exporters import EXPORTERS, TORCH_ALONE, usual_exporters
from everyshape.engine.workspace import GRAPH_READER, Workspace
from everyshape.protocol.request import Preload
from everyshape.scheduler.targets import Choice
from everyshape.stacks.catalog import find_runtime


def head_start(workspace: Workspace, job: Job, choice: Choice) -> None:
    """Only under the current interpreter, so that bad input is refused before any stack is built."""
    current, preloads = workspace.interpreters.current(), list[Preload]()
    if current.torch and job.has_torch_model and not (choice.torches or choice.pythons):
        if job.brings_its_graph or not job.overrides.inputs:
            preloads.append(TORCH_ALONE)
        if not job.brings_its_graph:
            exporters = [EXPORTERS[name] for name in choice.exporters or usual_exporters(current.torch)]
            preloads += [exporter.preload for exporter in exporters if exporter.exists_in(current.torch)]
    if workspace.interpreters.reads_graphs_itself():
        preloads.append(Preload(GRAPH_READER))
    for runtime in (find_runtime(each.runtime) for each in choice.deployments):
        if workspace.interpreters.hosts_itself(runtime) and not (choice.pythons or choice.runtime_python):
            preloads.append(Preload(runtime.service))
    for preload in preloads:
        workspace.workers.prepare(current, preload)
