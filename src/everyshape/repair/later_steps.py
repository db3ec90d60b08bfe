"""Repair the file that would be shipped: first the export, then what later steps make of it, and then its precision."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

from everyshape.diagnose.diagnosis import diagnose
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.exports import GraphAfterTool
from everyshape.engine.graphs.files import copy_graph
from everyshape.events import Repairing
from everyshape.graph_sources import ScriptFile
from everyshape.repair.beyond import refuses_beyond
from everyshape.repair.cost import measure
from everyshape.repair.precision import repair_precision
from everyshape.repair.verifying import fresh_workspace, refuses_outside, verification
from everyshape.results.result import Repair
from everyshape.run.searching import CellRun
from everyshape.run.session import ProblemSession
from everyshape.search.probe import Probe
from everyshape.spec.domain import Domain
from everyshape.spec.expression import Expression

# A real model's whole search takes minutes, and a known fault shows in its first run.
_SECONDS_TO_RECUR = 20

# Gets the run of a verified graph, and the file whose metadata and layout it is to have. Gives a lasting copy.
Keep = Callable[[CellRun, Path | None], Path]


@dataclasses.dataclass
class ShippedRepair(contextlib.AbstractContextManager["ShippedRepair"]):
    """One `fix`. The graph that `keep` got last is the one to write, unless the outcome is that there is none.

    `remedy` repairs an export. `run_script` runs the script with a graph in place of its export, and gives the file
    that this leaves. An export that `is_allowed` has the exporter and the opset that were asked for.
    """

    run: CellRun
    remedy: Callable[[CellRun, Callable[[CellRun], object]], Repair]
    run_script: Callable[[ScriptFile, Path], Path | None]
    keep: Keep
    until: float
    is_allowed: bool

    def __post_init__(self) -> None:
        assert self.run.graph is not None
        self._graph, self._alive = self.run.graph, contextlib.ExitStack()
        self._is_narrow = bool(self.run.comparisons and self.run.comparisons.comparator.reduced)

    def __exit__(self, *exception: object) -> None:
        self._alive.close()

    def repair(self) -> Repair:
        run, source = self.run, self.run.cell.graph_source
        has_later_steps = isinstance(source, ScriptFile) and bool(source.exported or self._graph.failure)
        may_narrow = run.cell.after and (self._is_narrow or not isinstance(self._graph, GraphAfterTool))
        if not (has_later_steps or may_narrow):
            return (self._precision(run) if self.is_allowed else None) or self._by_remedies(run)[0]
        shipped = self._lasting(run.cell)
        if outcome := self._in_stages():
            return outcome
        # The later steps themselves are at fault, so the export must stand in for what they made.
        return self._by_remedies(self._search(shipped) if self._is_of_the_export() else run)[0]

    def _in_stages(self) -> Repair | None:
        run, exported = self.run, None
        if self._is_of_the_export():
            exported = dataclasses.replace(run, cell=run.cell.as_exported)
        elif not (
            self._is_narrow and self.is_allowed
        ):  # A narrow graph's export has been searched, and is right.
            exported = self._with_the_same_fault() or self._search(run.cell.as_exported)
        if exported is None or (self.is_allowed and not exported.result.is_finding):
            return self._precision(run)
        first, kept = self._by_remedies(exported)
        if kept is None:
            return first
        cell, words = dataclasses.replace(kept[0], after=run.cell.after, export_is_judged=True), list[str]()
        if isinstance(source := run.cell.graph_source, ScriptFile) and source.record:
            self._graph.workspace.emit(
                Repairing(str(run.cell.key), "running the script's later steps on that")
            )
            made = self.run_script(source, kept[1])
            if made is None and source.exported:
                return None
            if made:
                record = dataclasses.replace(source.record, failure=None)
                source = dataclasses.replace(source, path=made, exported=kept[1], record=record, lasts=False)
                cell, words = (
                    dataclasses.replace(cell, graph_source=source),
                    ["ran the script's later steps again"],
                )
        words += [f"then ran {tool.name}" for tool in cell.after]
        return self._after_later_steps(first, cell, words) if words else first

    def _after_later_steps(self, first: Repair, cell: Cell, words: list[str]) -> Repair | None:
        final = self._search(cell, is_fresh=True)
        if (guard := first.get("guard")) and not self._keeps_its_guard(
            final, guard, first["status"] == "guarded"
        ):
            return None
        if final.result.status == "pass" and final.graph:
            self.keep(final, final.graph.path)
            last = Repair(
                status="repaired", remedies=[], verified=verification(final), cost=measure(self.run, final)
            )
        elif (mixed := self._precision(final)) and mixed["status"] != "none":
            last = mixed
        else:
            return None
        lines = "\n\n".join(each["lines"] for each in (first, last) if "lines" in each)
        remedies = [*first["remedies"], *words, *last["remedies"]]
        return {**first, **last, "status": first["status"], "remedies": remedies, "lines": lines}

    def _by_remedies(self, run: CellRun) -> tuple[Repair, tuple[Cell, Path] | None]:
        """The outcome, and the cell and the file of any graph that was verified."""
        original, kept = run.graph and run.graph.before_tools, list[tuple[Cell, Path]]()
        like = original.path if run.cell.problem.graph and original and original.artifact else None
        outcome = self.remedy(run, lambda passed: kept.append((passed.cell, self.keep(passed, like))))
        return outcome, next(iter(kept), None)

    def _precision(self, run: CellRun) -> Repair | None:
        return repair_precision(
            run, self.until, lambda passed: self.keep(passed, run.graph.path if run.graph else None)
        )

    def _is_of_the_export(self) -> bool:
        """Whether the check has stopped at the graph that the exporter wrote."""
        return not (isinstance(self._graph, GraphAfterTool) or self._graph.before_later_steps)

    def _lasting(self, cell: Cell) -> Cell:
        """The cell of the script's last file, in a copy that a second run of the script leaves alone."""
        source, workspace = cell.graph_source, self._graph.workspace
        if isinstance(source, ScriptFile) and source.exported and self._is_of_the_export():
            copy = copy_graph(source.path, workspace.describe(source.path), workspace.new_folder())
            source = dataclasses.replace(source, path=copy, lasts=False)
        return dataclasses.replace(cell, graph_source=source, export_is_judged=True)

    def _with_the_same_fault(self) -> CellRun | None:
        """A short search of the export, if that fails at once where the shipped file does."""
        result = self.run.result
        if result.counterexample is None:
            return None
        session = self._alive.enter_context(ProblemSession(self._graph.workspace))
        replay, until = (
            [Probe.replaying(result.counterexample, result.replay)],
            time.monotonic() + _SECONDS_TO_RECUR,
        )
        run = self._alive.enter_context(session.run(self.run.cell.as_exported, replay, until))
        if run.result.status != result.status:
            return None
        run.finished = dataclasses.replace(run.result, blame=result.blame, condition=result.condition)
        return run

    def _search(self, cell: Cell, is_fresh: bool = False) -> CellRun:
        graph = self._graph
        workspace = (
            fresh_workspace(graph, cell.problem.inputs.signature.domain) if is_fresh else graph.workspace
        )
        run = self._alive.enter_context(self._alive.enter_context(ProblemSession(workspace)).run(cell))
        run.finished = run.result if is_fresh else diagnose(run, self.until).result
        return run

    def _keeps_its_guard(self, run: CellRun, guard: str, is_partial: bool) -> bool:
        whole = self.run.cell.problem.inputs.whole_domain(self._graph.signature)
        outside = Domain(whole.ranges, [*whole.conditions, Expression(f"not ({guard})")])
        if run.trials is None:
            return False
        return refuses_outside(run, outside) if is_partial else refuses_beyond(run, guard)
