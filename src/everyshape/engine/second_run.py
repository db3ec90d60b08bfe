"""The second run of a graph, with the rounding that it will have where it is served and that the first one lacks."""

import contextlib
import dataclasses
import functools

from everyshape.compare.precision import TF32
from everyshape.engine.binding import Binding
from everyshape.engine.comparator import Comparator, narrow_kinds
from everyshape.engine.graphs.base import Graph
from everyshape.engine.runtime_session import RuntimeSession
from everyshape.protocol.graph import Artifact
from everyshape.protocol.tensor import narrowest
from everyshape.spec.runtime_names import DEFAULT_RUNTIME
from everyshape.stacks.catalog import RUNTIMES, Runtime

# Its optimiser has faults of its own on rows of casts, and could fuse nodes that must round in between.
UNOPTIMISED = dataclasses.replace(
    RUNTIMES[DEFAULT_RUNTIME], options={**RUNTIMES[DEFAULT_RUNTIME].options, "optimize": False}
)


class AsTypedGraph(Graph):
    """A graph whose nodes each round their result to its type. It lies beside the `plain` one, and shares its data.

    Unless it `rounds`, it computes in float32 throughout.
    """

    def __init__(self, plain: Graph, rounds: bool = True) -> None:
        cell = dataclasses.replace(plain.cell, runtime=UNOPTIMISED, after=())
        super().__init__(plain.workspace, cell, plain.answers)
        super().__exit__()
        self._plain, self.path = (
            plain,
            plain.path.with_name(f"{'as-typed' if rounds else 'widened'}-{plain.path.name}"),
        )
        self._rounds = rounds
        self.artifact, self.opset = plain.artifact, plain.opset

    def __exit__(self, *exception: object) -> None:
        self.path.unlink(missing_ok=True)

    def make(self) -> None:
        self.workspace.graphs.write_as_typed(str(self._plain.path), str(self.path), self._rounds)

    def bind(self, info: Artifact | None = None) -> Binding:
        return self._plain.bind(info)


def add_second_run(
    session: RuntimeSession, comparator: Comparator, alive: contextlib.ExitStack
) -> Comparator:
    """Give a session its second one where it needs that, and return what compares both.

    Raises LibraryError or WorkerLost.
    """
    graph, runtime, kinds = session.graph, session.runtime, narrow_kinds(session.graph)

    def loaded(own: Graph, on: Runtime) -> RuntimeSession:
        opened = alive.enter_context(RuntimeSession(own, on, session.binding))
        opened.load()
        return opened

    def as_typed(rounds: bool) -> RuntimeSession:
        typed = alive.enter_context(AsTypedGraph(graph, rounds))
        typed.make()
        return loaded(typed, typed.cell.runtime)

    if graph.described.has_halves:
        session.widened = functools.cache(lambda: as_typed(rounds=False))
    if runtime.with_tf32:
        precisions = {name: narrowest(own) if own else TF32 for name, own in kinds.items()}
        words = "with TF32 on, as it is by default, {}"
        session.second = loaded(
            graph, dataclasses.replace(runtime, options={**runtime.options, **runtime.with_tf32})
        )
    elif graph.described.has_halves and not runtime.rounds_as_typed:
        precisions = {name: narrowest(own) for name, own in kinds.items() if own - {"int8"}}
        words = (
            f"with each node's result rounded to its type, as on a GPU, {{}}. {runtime.name} hides this: it computes "
            "most of those nodes in float32"
        )
        session.second = as_typed(rounds=True) if precisions else None
    if session.second is None:
        return comparator
    return comparator.with_second_run(graph, precisions, words)
