"""What a repair costs beside the graph that was wrong, at the export shape."""

import contextlib
from pathlib import Path

from everyshape.engine.graphs.base import Graph
from everyshape.processes.services import RuntimeService
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.tensor import Tensors
from everyshape.results.result import Cost
from everyshape.run.searching import CellRun

# The two graphs take turns, so that a busy moment does not fall on one of them.
_TURNS, _SECONDS_A_TURN = 4, 0.05


def measure(before: CellRun, after: CellRun) -> Cost:
    """A figure is None where there was no such graph, or where it did not run at that shape."""
    assert before.graph is not None
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(_TURNS):
        for run, seconds in zip((before, after), times, strict=True):
            with contextlib.suppress(LibraryError, WorkerLost):
                session = None if run.result.stage == "load" else run.session
                replies = session.call_each(_timing, [before.graph.example]) if session else []
                seconds += [reply for reply in replies if isinstance(reply, float)]
    return Cost(
        seconds=min(times[1], default=None),
        seconds_before=min(times[0], default=None),
        bytes=_size(after.graph),
        bytes_before=_size(before.graph),
    )


def _timing(runtime: RuntimeService, inputs: Tensors) -> float:
    return runtime.time_graph(inputs, _SECONDS_A_TURN)


def _size(graph: Graph | None) -> int | None:
    if graph is None or graph.artifact is None:
        return None
    files: list[Path] = [graph.path, *(graph.path.parent / name for name in graph.artifact.data_files)]
    return sum(file.stat().st_size for file in files)
