"""Watch which side the If nodes of a graph take on some inputs, and force the other."""

import contextlib
import dataclasses
import itertools

from everyshape.engine.answers import Answer
from everyshape.engine.binding import Binding
from everyshape.engine.graphs.base import Graph
from everyshape.engine.runtime_session import RuntimeSession
from everyshape.protocol.errors import LibraryError, Unavailable, WorkerLost
from everyshape.protocol.graph import force_name
from everyshape.protocol.place import Place
from everyshape.protocol.reference import DataTest
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.spec.runtime_names import DEFAULT_RUNTIME
from everyshape.stacks.catalog import RUNTIMES


class GraphBranches(contextlib.AbstractContextManager["GraphBranches"]):
    """A copy of a graph on onnxruntime's CPU provider. Each branch has the name of its condition as its key."""

    def __init__(self, graph: Graph, binding: Binding) -> None:
        self._binding = binding
        self._sources = {
            condition: sorted(binding.inputs[name] for name in names if name in binding.inputs)
            for condition, names in graph.described.conditions.items()
        }
        path = graph.path.with_name(f"watched-{graph.path.name}")
        graph.workspace.graphs.watch_conditions(str(graph.path), str(path), list(self._sources))
        self._session = RuntimeSession(graph, RUNTIMES[DEFAULT_RUNTIME], binding, path)

    def __exit__(self, *exception: object) -> None:
        self._session.__exit__()

    def __contains__(self, key: str) -> bool:
        return key in self._sources

    def tests(self, answer: Answer) -> dict[str, DataTest]:
        """Those that these inputs reach."""
        sides = list((self.outputs(answer) or {}).values())[-len(self._sources) :]
        return {
            key: DataTest("branch", Place(node=key), sources, None, {bool(side.array)}, None)
            for (key, sources), side in zip(self._sources.items(), sides, strict=False)
            if side.array >= 0
        }

    def answer(self, answer: Answer, forced: str | None) -> Tensors | None:
        """The graph's own outputs, perhaps with one condition turned round. None where it raises."""
        outputs = self.outputs(answer, forced)
        return outputs and dict(list(outputs.items())[: -len(self._sources)])

    def outputs(self, answer: Answer, forced: str | None = None) -> Tensors | None:
        flags = {force_name(key): Tensor.of(key == forced) for key in self._sources}
        self._session.binding = dataclasses.replace(self._binding, fixed={**self._binding.fixed, **flags})
        with contextlib.suppress(LibraryError, WorkerLost, Unavailable):
            (got,) = self._session.run([answer])
            if not isinstance(got, LibraryError):
                return {str(number): leaf for number, leaf in enumerate(itertools.chain(*got))}
        return None
