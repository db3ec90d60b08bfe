"""`fix`: check a model, repair what is found, and write the graph once it is verified."""

import contextlib
import dataclasses
import inspect
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everyshape.api.arguments import read_arguments
from everyshape.api.check import check
from everyshape.api.check_report import CheckReport
from everyshape.api.head_start import head_start
from everyshape.api.job import Job
from everyshape.api.planner import Planner
from everyshape.api.plans import plan
from everyshape.api.saving import Saver
from everyshape.diagnose.diagnosis import diagnose
from everyshape.engine.cell import Cell
from everyshape.engine.cell_search import CellRun
from everyshape.engine.exporters import DYNAMO, EXPORTERS, TORCHSCRIPT
from everyshape.engine.graphs.by_runtime import ExportByRuntime
from everyshape.engine.graphs.export import Export
from everyshape.engine.settings import Settings
from everyshape.engine.subject_session import SubjectSession
from everyshape.engine.workspace import Workspace
from everyshape.events import Listener
from everyshape.protocol.errors import Unavailable
from everyshape.repair.repairing import DEFAULT_SECONDS, repair
from everyshape.repair.verifying import fresh_workspace, verification
from everyshape.report.repairs import repair_text
from everyshape.report.terminal import detail
from everyshape.results.result import Repair, Result
from everyshape.scheduler.runner import usable_cores
from everyshape.scheduler.targets import Choice
from everyshape.spec.errors import InputError

# Of the time limit, what the first search and its diagnosis may take.
_SHARE_FOR_THE_CHECK = 0.3
# A diagnosis finds its line first. The condition, which takes longer, is searched for when a remedy needs it.
_SECONDS_FOR_THE_BLAME = 30.0


@dataclass(frozen=True, repr=False)
class FixReport:
    """The `result` of the export as it was, whose `repair` says what became of it. Its repr is the printed report."""

    result: Result
    out: Path

    @property
    def repair(self) -> Repair:
        assert self.result.repair is not None
        return self.result.repair

    @property
    def passed(self) -> bool:
        """Whether `out` was written, and passed a fresh search of the whole domain."""
        return self.repair["status"] in ("repaired", "unchanged")

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        heading = CheckReport((self.result,)).heading()
        return "\n\n".join([heading, detail(self.result), repair_text(self.repair, self.out)])


def fix(
    model: Any,
    inputs: Mapping[str, str] | None = None,
    dims: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str],
    **options: Any,
) -> FixReport:
    """Write to `out` a graph of the model that is verified at every shape, or else one that raises where it is not.

    The other arguments are those of `check`. `exporter` and `opset` limit what may change, and `budget` is the time
    for the whole. Where no graph is verified, nothing is written. Raises InputError as `check` does.
    """
    bound = inspect.signature(check).bind(model, inputs, dims, save=out, **options)
    bound.apply_defaults()
    try:
        return run_fix(*read_arguments("fix", bound.arguments), bound.arguments["on_event"])
    except Unavailable as reason:
        raise InputError(str(reason)) from None


def run_fix(job: Job, choice: Choice, settings: Settings, listener: Listener) -> FixReport:
    """`job.save` is the file to write. Raises InputError or Unavailable."""
    assert job.save is not None
    job, seconds = dataclasses.replace(job, is_a_fix=True), settings.budget or DEFAULT_SECONDS
    if max(len(choice.opsets), len(choice.runtimes), len(choice.torches) + len(choice.pythons)) > 1:
        raise InputError("fix writes one graph: name at most one torch, one opset and one runtime")
    for name in (name for name in choice.exporters if not EXPORTERS[name].is_torchs):
        raise InputError(f"fix works around torch's own exporters, and not around that of {name}")
    diagnosis = min(settings.diagnose, _SECONDS_FOR_THE_BLAME)
    settings = dataclasses.replace(settings, threads=min(usable_cores(), 8), diagnose=diagnosis)
    with Workspace(settings, listener) as workspace, contextlib.ExitStack() as alive:
        head_start(workspace, job, choice)
        saver, started = Saver(workspace, job), time.monotonic()
        as_it_is = dataclasses.replace(choice, exporters=(), opsets=()) if job.brings_its_graph else choice
        cells = plan(Planner(job, as_it_is, workspace), alive)
        _require_a_model(job, cells)
        saver.expect(cells)
        run = _first_run(workspace, cells, started + seconds * _SHARE_FOR_THE_CHECK, alive)
        assert run.graph is not None
        exporters = _exporters(workspace, run.cell, choice)
        has_the_opset = not choice.opsets or run.graph.opset in choice.opsets
        is_allowed = has_the_opset and run.graph.exporter.name in exporters
        verified: list[Cell] = []

        def keep(passed: CellRun) -> None:
            saver.keep(passed)
            verified.append(passed.cell)

        if run.result.status == "pass" and is_allowed:
            run = _run(fresh_workspace(run.graph, run.graph.signature.domain), run.cell, None, alive)
        if run.result.status == "pass" and is_allowed:
            keep(run)
            outcome = Repair(status="unchanged", remedies=[], verified=verification(run))
        else:
            opset = next(iter(choice.opsets), None)
            outcome = repair(run, exporters, opset, started + seconds - time.monotonic(), keep)
        for cell in verified:
            saver.write(cell)
        return FixReport(dataclasses.replace(run.result, repair=outcome), Path(str(job.save)))


def _require_a_model(job: Job, cells: Sequence[Cell]) -> None:
    if not cells:
        raise InputError(f"--only {' '.join(job.only)} is in the name of no file or part")
    if not cells[0].reference.has_torch_model:
        raise InputError("fix exports the model anew, so it needs the torch model: name it with --against")
    if isinstance(cells[0].graph_source, ExportByRuntime):
        raise InputError(f"{cells[0].runtime.name} makes its own export, so there is no file to write")


def _first_run(
    workspace: Workspace, cells: Sequence[Cell], until: float, alive: contextlib.ExitStack
) -> CellRun:
    """The check of the last cell that can run here: dynamo's, which is torch's default, before TorchScript's."""
    for cell in reversed(cells):
        run = _run(workspace, cell, until if workspace.settings.budget else None, alive)
        if run.result.status != "skip":
            return run
    raise Unavailable(str(run.result.message))


def _run(workspace: Workspace, cell: Cell, until: float | None, alive: contextlib.ExitStack) -> CellRun:
    run = alive.enter_context(alive.enter_context(SubjectSession(workspace)).run(cell, (), until))
    CheckReport((run.result,)).raise_if_invalid()
    run.result = diagnose(run, until).result
    return run


def _exporters(workspace: Workspace, cell: Cell, choice: Choice) -> list[str]:
    """Those that a repair may use."""
    named = choice.exporters or list(cell.runtime.opsets) or [DYNAMO.name, TORCHSCRIPT.name]
    reasons = {name: Export(name, None).why_unusable(cell, workspace.torch_of(cell)) for name in named}
    if all(reasons.values()):
        raise Unavailable(str(reasons[named[0]]))
    return [name for name, reason in reasons.items() if not reason]
