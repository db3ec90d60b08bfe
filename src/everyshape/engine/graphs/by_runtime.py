"""A graph that the runtime exports by itself, and keeps."""

from dataclasses import dataclass

from everyshape.engine.answers import Answers
from everyshape.engine.binding import Binding
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.base import Graph, GraphSource
from everyshape.engine.workspace import Workspace
from everyshape.protocol.graph import Artifact
from everyshape.protocol.runtime import ModuleToExport
from everyshape.stacks.interpreters import Interpreter


@dataclass(frozen=True)
class ExportByRuntime(GraphSource):
    """The torch module itself, for a runtime such as ORTModule that takes no file."""

    exporter_name: str
    opset: int | None

    def why_unusable(self, cell: Cell, torch: Interpreter) -> str | None:
        workaround = cell.subject.case.variants.get(cell.variant)
        if workaround and workaround.patch:
            return "ORTModule exports by itself, so a graph patch cannot be applied"
        return None

    def graph(self, workspace: Workspace, cell: Cell, answers: Answers) -> Graph:
        return HiddenGraph(workspace, cell, answers)


class HiddenGraph(Graph):
    """A graph that exists only inside its runtime, so that it has no `info`."""

    def make(self) -> None:
        """Nothing happens before the runtime loads the module."""

    def bind(self, info: Artifact | None = None) -> Binding:
        return Binding({name: name for name in self.signature.inputs})

    def loadable(self) -> ModuleToExport:
        return ModuleToExport(self.model, self.answers.survey.plain, self.opset)
