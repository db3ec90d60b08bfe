"""The interface of a runtime."""

from __future__ import annotations

import abc
import timeit
from collections.abc import Iterator
from typing import Any

import numpy as np

from everyshape.protocol.errors import LibraryError
from everyshape.protocol.runtime import GraphOutputs, LoadReport, ModuleToExport
from everyshape.protocol.tensor import Tensor, Tensors


class RuntimeService(abc.ABC):
    """Something that runs graphs.

    Reproducers get a copy of `load` and `run`, with whatever those use. Calls into the library, and nothing else,
    go inside `library_call()`: only errors raised there become verdicts.
    """

    options: dict[str, Any]
    threads: int

    @abc.abstractmethod
    def load(self, graph: Any, example: Tensors) -> None:
        """Get ready to run a graph: the path of a file, unless `accept` is overridden."""

    @abc.abstractmethod
    def run(self, inputs: Tensors) -> list[Any]:
        """The graph's outputs in its order: arrays, Tensors, lists of those, or None for an empty optional."""

    def accept(self, graph: str | ModuleToExport) -> Any:
        """What `load` is to be given."""
        return graph

    def report(self) -> LoadReport:
        """What there is to say of the graph that was loaded."""
        return LoadReport()

    def why_unusable(self, probe: str) -> str | None:
        """A reason to skip this runtime on this machine. `probe` is a graph that it must be able to run."""
        inputs = {"x": Tensor.of(np.ones((1, 1, 2, 2), np.float32))}
        try:
            self.load(probe, inputs)
            self.run(inputs)
        except LibraryError as refusal:
            return f"it is installed but does not work here: {refusal}"
        return None

    def configure(self, options: dict[str, Any], threads: int) -> None:
        """Set the options for the graphs that follow."""
        self.options, self.threads = options, threads

    def load_graph(self, graph: str | ModuleToExport, example: Tensors) -> LoadReport:
        """Get ready to run a graph. A file lies in a scratch folder, where the runtime may write."""
        self.load(self.accept(graph), example)
        return self.report()

    def run_graph(self, inputs: Tensors) -> GraphOutputs:
        """Run the graph on inputs under its own names."""
        return [list(tensors_in(output)) for output in self.run(inputs)]

    def show_values(self, inputs: Tensors) -> Tensors:
        """Run a graph whose intermediate values were made outputs, and give those that are tensors by name."""
        raise NotImplementedError

    def time_graph(self, inputs: Tensors, seconds: float) -> float:
        """Run the graph again and again for about `seconds`, and give its shortest time."""
        times: list[float] = []
        while sum(times) < seconds:
            times.append(timeit.timeit(lambda: self.run(inputs), number=1))
        return min(times)


def tensors_in(output: Any) -> Iterator[Tensor]:
    """The leaves of one output. None and strings are passed over, as they are in the model's outputs."""
    if isinstance(output, (list, tuple, dict)):
        for item in output.values() if isinstance(output, dict) else output:
            yield from tensors_in(item)
    elif isinstance(output, Tensor):
        yield output
    elif np.asarray(output).dtype.kind not in "OSU":
        yield Tensor.of(output)
