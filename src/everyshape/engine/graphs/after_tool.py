"""A graph that a tool has made of another."""

import dataclasses
import itertools
import shutil

from everyshape.engine.binding import Binding
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.base import Graph
from everyshape.engine.graphs.files import copy_graph
from everyshape.engine.rebinding import Run
from everyshape.events import Rewriting
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.graph import Artifact
from everyshape.protocol.request import Preload
from everyshape.stacks.catalog import Tool

_SERVICE = "tools"


class GraphAfterTool(Graph):
    """What a `tool` makes of a copy of the graph `before` it, in a fresh worker. Its `failure` is the tool's."""

    def __init__(self, before: Graph, tool: Tool, cell: Cell) -> None:
        super().__init__(before.workspace, cell, before.answers)
        self.before, self.tool = before, tool
        self.exporter, self.opset, self.call = before.exporter, before.opset, before.call
        self.assumptions, self.notes, self.swapped = before.assumptions, before.notes, before.swapped

    @property
    def before_tools(self) -> Graph:
        return self.before.before_tools

    def make(self) -> None:
        workspace, before, tool = self.workspace, self.before, self.tool
        assert before.info is not None
        workspace.emit(Rewriting(str(self.cell.key), tool.name))
        given = copy_graph(workspace, before.path, before.info, self.path.parent / "given", False)
        preload = Preload(_SERVICE, imports=tuple(tool.imports))
        try:
            with workspace.workers.start(workspace.interpreters.hosting(tool), _SERVICE, preload) as worker:
                worker.service.apply(tool.function, tool.imports, str(given), str(self.path))
            self.info = workspace.graphs.describe(str(self.path))
        except (LibraryError, WorkerLost) as failure:
            self.failure = failure
        finally:
            shutil.rmtree(given.parent, ignore_errors=True)

    def bind(self, info: Artifact | None = None) -> Binding:
        return self._narrowed(self.before.bind(), info)

    def settle_binding(self, run: Run) -> None:
        assert self.info is not None
        assert self.before.info is not None
        if self.info.outputs == self.before.info.outputs:
            self.before.settle_binding(lambda binding: run(self._narrowed(binding)))
            self.swapped = self.before.swapped

    def _narrowed(self, binding: Binding, info: Artifact | None = None) -> Binding:
        """A tool keeps the names that callers go by. It may drop an input that is not used, or reorder outputs."""
        info, earlier = info or self.info, self.before.info
        assert info is not None
        assert earlier is not None
        outputs = binding.outputs
        if info.outputs != earlier.outputs and sorted(info.outputs) == sorted(earlier.outputs):
            ours = dict(itertools.zip_longest(earlier.outputs, outputs or self.example.outputs))
            outputs = [ours[name] for name in info.outputs]
        kept = {
            part: {name: each for name, each in getattr(binding, part).items() if name in info.inputs}
            for part in ("inputs", "fixed", "casts")
        }
        return dataclasses.replace(binding, outputs=outputs, **kept)  # type: ignore[arg-type]
