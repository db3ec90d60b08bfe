"""A graph that the user exported."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from everyshape.engine.answers import Answers
from everyshape.engine.binding import Binding, bind_foreign_graph
from everyshape.engine.cell import Cell
from everyshape.engine.exporters import EXPORTERS
from everyshape.engine.graphs.base import Graph, GraphSource
from everyshape.engine.workspace import Workspace
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.graph import DescribeGraph, GraphInfo
from everyshape.spec.errors import InputError
from everyshape.spec.files import users_path


@dataclass(frozen=True)
class UserFile(GraphSource):
    """An ONNX file, with any external data beside it. It is only ever read: every tool gets a copy."""

    path: Path
    exporter_name = None
    opset = None

    @classmethod
    def find(cls, path: Path) -> "UserFile":
        """Raises InputError. A link is not resolved, since the data lies beside the link."""
        with users_path(path, "read"):
            if not path.expanduser().is_file():
                raise InputError(f"there is no file {path}: check the path of the ONNX file")
        return cls(path.expanduser().absolute())

    def describe(self, workspace: Workspace) -> GraphInfo:
        """Raises InputError where the file is no whole graph."""
        try:
            return workspace.read_graph(DescribeGraph(str(self.path)))
        except (LibraryError, WorkerLost) as error:
            raise InputError(
                f"{self.path} is damaged or not an ONNX file ({error}): export it again, "
                "and keep any data file beside it"
            ) from None

    def graph(self, workspace: Workspace, cell: Cell, answers: Answers) -> Graph:
        graph = CopiedGraph(workspace, cell, answers)
        graph.source = self
        return graph


class CopiedGraph(Graph):
    """A copy of a user's file and its data. Links are followed, since the runtimes refuse them."""

    source: UserFile

    def make(self) -> None:
        self.info = self.source.describe(self.workspace)
        self.exporter, self.opset = EXPORTERS[self.info.exporter], self.info.opset
        self.path = self.path.with_name(self.source.path.name)
        shutil.copyfile(self.source.path, self.path)
        for name in self.info.data_files:
            (self.path.parent / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.source.path.parent / name, self.path.parent / name)

    def bind(self, info: GraphInfo | None = None) -> Binding:
        info = info or self.info
        assert info is not None
        return bind_foreign_graph(self.signature, info)

    def lasting_path(self) -> Path:
        return self.source.path
