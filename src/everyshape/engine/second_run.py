"""The second run of a graph, with the rounding that it will have where it is served and that the first one lacks."""

import contextlib
import dataclasses
from pathlib import Path

from everyshape.compare.precision import TF32
from everyshape.engine.binding import Binding
from everyshape.engine.comparator import Comparator, narrow_kinds
from everyshape.engine.graphs.base import Graph
from everyshape.engine.runtime_session import RuntimeSession
from everyshape.protocol.graph import Artifact
from everyshape.protocol.tensor import narrowest
from everyshape.spec.runtime_names import DEFAULT_RUNTIME
from everyshape.stacks.catalog import RUNTIMES


class AsTypedGraph(Graph):
    """A graph whose nodes each round their result to its type. It lies beside the `plain` one, and shares its data."""

    def __init__(self, plain: Graph) -> None:
        cell = dataclasses.replace(plain.cell, runtime=RUNTIMES[DEFAULT_RUNTIME], after=())
        super().__init__(plain.workspace, cell, plain.answers)
        super().__exit__()
        self._plain, self.path = plain, Path(plain.path).with_name(f"as-typed-{plain.path.name}")
        self.artifact, self.opset = plain.artifact, plain.opset

    def __exit__(self, *exception: object) -> None:
        self.path.unlink(missing_ok=True)

    def make(self) -> None:
        self.workspace.graphs.write_as_typed(str(self._plain.path), str(self.path))

    def bind(self, info: Artifact | None = None) -> Binding:
        return self._plain.bind(info)


def add_second_run(
    session: RuntimeSession, comparator: Comparator, alive: contextlib.ExitStack
) -> Comparator:
    """Give a session its second one where it needs that, and return what compares both.

    Raises LibraryError or WorkerLost.
    """
    graph, runtime, kinds = session.graph, session.runtime, narrow_kinds(session.graph)
    if runtime.with_tf32:
        precisions = {name: narrowest(own) if own else TF32 for name, own in kinds.items()}
        words = "with TF32 on, as it is by default, {}"
        runtime = dataclasses.replace(runtime, options={**runtime.options, **runtime.with_tf32})
    elif graph.described.has_halves and not runtime.rounds_as_typed:
        precisions = {name: narrowest(own) for name, own in kinds.items() if own - {"int8"}}
        words = (
            f"with each node's result rounded to its type, as on a GPU, {{}}. {runtime.name} hides this: it computes "
            "most of those nodes in float32"
        )
        graph = alive.enter_context(AsTypedGraph(graph))
        graph.make()
        runtime = graph.cell.runtime
    else:
        return comparator
    if not precisions:
        return comparator
    second = alive.enter_context(RuntimeSession(graph, runtime, session.binding))
    second.load()
    session.second = second
    return comparator.with_second_run(session.graph, precisions, words)
