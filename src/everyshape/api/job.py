"""What `check` and `fix` share: the cells of what the user named, and the one graph that may be written."""

import contextlib
import dataclasses
import threading
from collections.abc import Sequence
from pathlib import Path

from everyshape.api.unsafe_operators import note_unsafe_operators
from everyshape.diagnose.folders import default_reproducers
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.files import copy_graph, describe_file, save_graph
from everyshape.engine.targets import cells_of
from everyshape.engine.workspace import Workspace, usable_cores
from everyshape.events import Notice
from everyshape.evidence import Evidence
from everyshape.graph_sources import ScriptFile, UserFile
from everyshape.load.kinds import find_script, load
from everyshape.load.loader import Loader
from everyshape.load.overwritten import Overwritten
from everyshape.load.script import run_later_steps
from everyshape.options import Options, is_script
from everyshape.plan.sizes import asked_replay
from everyshape.problem import Problem
from everyshape.protocol.errors import Unavailable
from everyshape.protocol.example import ScriptChanges
from everyshape.results.result import NO_TORCH, Key, Result, Target
from everyshape.run.result import result_of
from everyshape.run.searching import CellRun
from everyshape.run.session import Interrupted, check_memory
from everyshape.scheduler.runner import Runner
from everyshape.spec.case import ORIGINAL
from everyshape.spec.errors import InputError
from everyshape.spec.files import check_writable, users_path

_GRAPHS_IN_FULL, _LEAST_SHARE = 2, 1 / 3


class Job(contextlib.AbstractContextManager["Job"]):
    """One `check`, or where it `is_a_fix` one `fix`. The user's files are settled on exit. Raises InputError."""

    def __init__(self, workspace: Workspace, options: Options, is_a_fix: bool = False) -> None:
        self._workspace, self._options, self._is_a_fix = workspace, options, is_a_fix
        self._out, self._flag = options.save and options.save.expanduser(), "--out" if is_a_fix else "--save"
        self._overwritten, self._copies = Overwritten(workspace, undoes=is_a_fix), contextlib.ExitStack()
        self._kept: dict[object, Path] = {}
        self._lock, self._changes = threading.Lock(), ScriptChanges()
        self.reproducers = (options.reproducers or default_reproducers()).absolute()
        if options.reproducers:
            check_writable(options.reproducers)
        if self._out:
            with users_path(self._out, "write to"):
                if self._out.is_dir() or self._out.suffix.lower() != ".onnx":
                    raise InputError(f"{self._flag} {self._out} must name a file that ends in .onnx")
            check_writable(self._out if self._out.exists() else self._out.parent)

    def __exit__(self, *exception: object) -> None:
        with self._overwritten:
            self._copies.close()

    def load(self) -> tuple[list[Cell], list[Result]]:
        """The cells to run, and the results of what cannot be run."""
        workspace, options = self._workspace, self._options
        workspace.threads = usable_cores(options.jobs if self._is_a_fix else None)
        cells, results = list[Cell](), list[Result]()
        loaded = load(self._loader())
        for each in loaded:
            if isinstance(each, Problem):
                self._refuse_early(each)
                cells += cells_of(
                    _sharing_the_budget(each, len(loaded), options), options, workspace.interpreters
                )
            else:
                results.append(result_of(key_without_cell(each.name, options), Evidence(each.known)))
        self._check_out(cells)
        for flags in dict.fromkeys(
            " ".join(cell.problem.inputs.as_flags()) for cell in cells if cell.problem.inputs.is_inferred
        ):
            workspace.emit(Notice(f"inferred {flags}"))
        return cells, results

    def run(self, cells: Sequence[Cell], others: Sequence[Result]) -> list[tuple[Cell | None, Result]]:
        """Check the cells, and write the graph that passed where that was asked for. Raises Interrupted."""
        workspace, unrun = self._workspace, [(None, result) for result in others]
        groups = len({(cell.problem.name, cell.target.exporter) for cell in cells})
        workspace.threads = max(1, usable_cores() // max(1, min(groups, self._options.jobs or groups)))

        def on_run(run: CellRun) -> None:
            if self._out and run.result.status == "pass" and run.graph and run.graph.artifact:
                self.copy_of(run)
            note_unsafe_operators(run)

        try:
            results = Runner(workspace, cache=False, reproducers=self.reproducers, on_run=on_run).run(cells)
        except Interrupted as interrupted:
            interrupted.outcomes += unrun
            raise
        checked = list(zip(cells, results, strict=True))
        if self._out:
            self._save_the_best(checked)
        return [*checked, *unrun]

    def copy_of(self, run: CellRun) -> Path:
        """Copy a graph that has passed, since its run removes it."""
        graph, cell = run.graph, run.cell
        assert graph is not None
        if cell.after and graph.before_tools.with_noise:
            raise InputError(
                f"{self._flag} cannot keep this graph: its random nodes were taken out before the tools ran"
            )
        if isinstance(cell.graph_source, UserFile) and cell.graph_source.side_of:
            raise InputError(
                f"{self._flag} cannot keep one side of a merged graph: name the graphs that it joins"
            )
        with self._lock:
            if _graph_of(cell) not in self._kept:
                folder = self._workspace.new_folder()
                self._kept[_graph_of(cell)] = copy_graph(
                    graph.with_noise or graph.path, graph.described, folder
                )
            return self._kept[_graph_of(cell)]

    def after_later_steps(self, source: ScriptFile, graph: Path) -> Path | None:
        """Run the script again with a graph in place of its export, and copy the file that it makes of that.

        None where it makes none, or raises.
        """
        if not is_script(self._options.model):
            return None
        self._start_afresh()
        try:
            return run_later_steps(self._loader(), find_script(self._options.model, None), source, graph)
        except InputError as error:
            self._workspace.emit(Notice(f"the script's later steps did not take the repaired graph: {error}"))
            return None

    def load_with_old_exporter(self) -> list[Cell]:
        """The cells that the script gives where torch defaults to the TorchScript exporter. Empty if it then raises."""
        self._start_afresh()
        self._changes = ScriptChanges(old_exporter=True)
        try:
            return self.load()[0]
        except InputError as error:
            self._workspace.emit(Notice(f"with dynamo=False: {error}"))
            self._changes = ScriptChanges()
            return []

    def write(self, cell: Cell, like: Path | None = None) -> None:
        """Write the graph that was kept for a cell. `like` is a file that it must be able to stand in for."""
        assert self._out is not None
        self._overwritten.settle()
        save_graph(self._workspace, self._kept[_graph_of(cell)], self._out, like, self._overwritten.replacing)

    def _loader(self) -> Loader:
        return Loader(
            self._options, self._workspace, self._overwritten, self._copies, self._is_a_fix, self._changes
        )

    def _start_afresh(self) -> None:
        """Put the user's files back before the script runs again, so that the next copies are of those too."""
        self._overwritten.settle()
        self._overwritten = Overwritten(self._workspace, undoes=True)

    def _refuse_early(self, problem: Problem) -> None:
        """Bad input that would otherwise show only after an export."""
        check_memory(problem.inputs.signature, self._options.memory)
        asked_replay(self._options, problem.inputs)
        if type(problem.graph) is UserFile:
            with contextlib.suppress(Unavailable):  # Each cell is then skipped with the reason.
                describe_file(self._workspace, problem.graph.path)

    def _check_out(self, cells: Sequence[Cell]) -> None:
        if self._out is None:
            return
        names = list(dict.fromkeys(cell.problem.name for cell in cells))
        if len(names) > 1:
            raise InputError(
                f"{self._flag} keeps one graph, and here are {len(names)}: choose with --only from {', '.join(names)}"
            )
        files = [Path(cell.problem.model.home) for cell in cells]
        for graph in filter(None, (cell.problem.graph for cell in cells)):
            # A script can make its file again, so that one may be replaced by its repair.
            if not (self._is_a_fix and isinstance(graph, ScriptFile)):
                files.append(graph.path)
        if any(file.resolve() == self._out.resolve() for file in files):
            raise InputError(f"{self._flag} {self._out} is a file that is being checked: name another")

    def _save_the_best(self, checked: Sequence[tuple[Cell, Result]]) -> None:
        """Of the graphs that passed on each runtime that ran, the last is taken: dynamo's before TorchScript's."""
        spoilt = {_graph_of(cell) for cell, result in checked if result.status not in ("pass", "skip")}
        for cell, result in reversed(checked):
            if result.status == "pass" and _graph_of(cell) not in spoilt:
                self.write(cell)
                self._workspace.emit(Notice(f"saved the {result.target.export} graph as {self._out}"))
                return
        self._workspace.emit(Notice(f"no graph passed, so {self._out} was not written"))


def _sharing_the_budget(problem: Problem, count: int, options: Options) -> Problem:
    """Slow models' graphs that come together, as a folder of Optimum's has five, get the work of two between them."""
    if problem.inputs.affordable_shapes is None or options.shapes or count <= _GRAPHS_IN_FULL:
        return problem
    share = max(_GRAPHS_IN_FULL / count, _LEAST_SHARE)
    return problem.but(inputs=dataclasses.replace(problem.inputs, share_of_shapes=share))


def key_without_cell(name: str, options: Options) -> Key:
    deployment = options.deployments[0]
    return Key(name, ORIGINAL, Target(NO_TORCH, None, None, deployment.runtime, deployment.after))


def _graph_of(cell: Cell) -> object:
    """What the cells that run one and the same graph share."""
    return cell.torch, cell.graph_source, *(tool.name for tool in cell.after)
