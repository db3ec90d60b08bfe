"""`--save`: keep the graph that passed."""

import threading
from collections.abc import Sequence
from pathlib import Path

from everyshape.api.job import Job
from everyshape.api.overwritten import Overwritten
from everyshape.engine.cell import Cell
from everyshape.engine.cell_search import CellRun
from everyshape.engine.graphs.files import copy_graph, save_graph
from everyshape.engine.graphs.script_file import ScriptFile
from everyshape.engine.graphs.user_file import UserFile
from everyshape.engine.workspace import Workspace
from everyshape.events import Notice
from everyshape.results.result import Result
from everyshape.spec.errors import InputError
from everyshape.spec.files import check_writable, users_path


class Saver:
    """The graphs of one job that have passed. It does nothing where the job names no file. Raises InputError."""

    def __init__(self, workspace: Workspace, job: Job, overwritten: Overwritten) -> None:
        self._overwritten, self._is_a_fix = overwritten, job.is_a_fix
        self._workspace, self._to = workspace, job.save and job.save.expanduser()
        self._flag = "--out" if job.is_a_fix else "--save"
        self._kept: dict[object, Path] = {}
        self._lock = threading.Lock()
        if self._to:
            with users_path(self._to, "write to"):
                if self._to.is_dir() or self._to.suffix.lower() != ".onnx":
                    raise InputError(f"{self._flag} {self._to} must name a file that ends in .onnx")
            check_writable(self._to if self._to.exists() else self._to.parent)

    def expect(self, cells: Sequence[Cell]) -> None:
        names = list(dict.fromkeys(cell.subject.id for cell in cells))
        if self._to and len(names) > 1:
            raise InputError(
                f"{self._flag} keeps one graph, and here are {len(names)}: choose with --only from {', '.join(names)}"
            )
        files: list[object] = [cell.subject.source.home for cell in cells]
        for source in (cell.graph_source for cell in cells):
            # A script can make its file again, so that one may be replaced by its repair.
            if isinstance(source, UserFile) and not (self._is_a_fix and isinstance(source, ScriptFile)):
                files.append(source.path)
        if self._to and any(Path(str(file)).resolve() == self._to.resolve() for file in files):
            raise InputError(f"{self._flag} {self._to} is a file that is being checked: name another")

    def keep(self, run: CellRun) -> None:
        graph, source = run.graph, run.cell.graph_source
        if self._to and run.result.status == "pass" and graph and graph.info:
            if run.cell.after and not run.cell.reference.has_torch_model and graph.notes:
                raise InputError(
                    f"{self._flag} cannot keep this graph: its random nodes were taken out before the tools ran"
                )
            with self._lock:
                if _graph_of(run.cell) not in self._kept:
                    # The copy of a user's file may have lost its random nodes.
                    path = source.path if isinstance(source, UserFile) and not run.cell.after else graph.path
                    folder = self._workspace.new_folder()
                    self._kept[_graph_of(run.cell)] = copy_graph(
                        self._workspace, path, graph.info, folder, False
                    )

    def write(self, cell: Cell, like: Path | None = None) -> None:
        """`like` is a file that it must be able to stand in for."""
        assert self._to is not None
        self._overwritten.settle()
        save_graph(self._workspace, self._kept[_graph_of(cell)], self._to, like, self._overwritten.replacing)

    def save(self, outcomes: Sequence[tuple[Cell, Result]]) -> None:
        """Of the graphs that passed on each runtime that ran, the last is taken: dynamo's before TorchScript's."""
        if not self._to:
            return
        spoilt = {_graph_of(cell) for cell, result in outcomes if result.status not in ("pass", "skip")}
        for cell, result in reversed(outcomes):
            if result.status == "pass" and _graph_of(cell) not in spoilt:
                self.write(cell)
                self._workspace.emit(Notice(f"saved the {result.target.export} graph as {self._to}"))
                return
        self._workspace.emit(Notice(f"no graph passed, so {self._to} was not written"))


def _graph_of(cell: Cell) -> object:
    """What the cells that run one and the same graph share."""
    return cell.torch, cell.graph_source, *(tool.name for tool in cell.after)
