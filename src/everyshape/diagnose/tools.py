"""Which of the tools that a graph went through brought a fault in."""

import contextlib
from collections.abc import Iterator

from everyshape.diagnose.experiments import Experiments
from everyshape.engine.comparator import Comparisons
from everyshape.engine.graphs.base import Graph
from everyshape.engine.graphs.exports import GraphAfterTool
from everyshape.protocol.errors import LibraryError, WorkerLost


def blamed_tool(experiments: Experiments) -> str | None:
    """The last tool that was given a graph without the fault. None where the first was given it already."""
    graph = experiments.graph
    while isinstance(graph, GraphAfterTool):
        experiments.check_time()
        if _is_sound(experiments, graph.before):
            return graph.tool.name
        graph = graph.before
    return None


@contextlib.contextmanager
def on_earlier(experiments: Experiments, graph: Graph) -> Iterator[Experiments]:
    """The same finding's experiments on a graph from before some tool, which is judged at its own precision."""
    comparator = experiments.compare.comparator.at_precision_of(graph)
    with Experiments(experiments.run, graph, Comparisons(comparator), experiments.until) as earlier:
        yield earlier
    experiments.cut_short |= earlier.cut_short


def _is_sound(experiments: Experiments, graph: Graph) -> bool:
    with on_earlier(experiments, graph) as earlier:
        try:
            with earlier.loading(earlier.runtime, graph.path) as session:
                return (
                    earlier.result.stage in ("tool", "load")
                    or not session.attempt_one(earlier.failing).failed
                )
        except (LibraryError, WorkerLost):
            return False
