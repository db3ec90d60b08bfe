"""`fix`: check a model, repair what is found, and write the graph once it is verified."""

import contextlib
import dataclasses
import inspect
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everyshape.api.arguments import read_arguments
from everyshape.api.check import check
from everyshape.api.check_report import CheckReport
from everyshape.api.head_start import head_start
from everyshape.api.job import Job
from everyshape.api.overwritten import Overwritten
from everyshape.api.planner import Planner
from everyshape.api.plans import plan
from everyshape.api.saving import Saver
from everyshape.diagnose.diagnosis import diagnose
from everyshape.diagnose.folders import default_reproducers, folder_name
from everyshape.diagnose.reproducer import with_reproducer
from everyshape.engine.cell import Cell
from everyshape.engine.cell_search import CellRun
from everyshape.engine.exporters import DYNAMO, EXPORTERS, TORCHSCRIPT
from everyshape.engine.graphs.by_runtime import ExportByRuntime
from everyshape.engine.graphs.export import Export
from everyshape.engine.graphs.user_file import UserFile
from everyshape.engine.settings import Settings
from everyshape.engine.subject_session import SubjectSession
from everyshape.engine.unfinished import Interrupted, unfinished_result
from everyshape.engine.workspace import Workspace
from everyshape.events import Listener
from everyshape.protocol.errors import Unavailable
from everyshape.repair.repairing import DEFAULT_SECONDS, repair
from everyshape.repair.verifying import fresh_workspace, verification
from everyshape.report.bug_report import describe_finding
from everyshape.report.repairs import repair_text
from everyshape.report.terminal import detail
from everyshape.results.result import Repair, Result
from everyshape.scheduler.runner import check_jobs, usable_cores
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
        jobs, folder, listener = (bound.arguments[name] for name in ("jobs", "reproducers", "on_event"))
        return run_fix(*read_arguments("fix", bound.arguments), jobs, folder and Path(folder), listener)
    except Unavailable as reason:
        raise InputError(str(reason)) from None


def run_fix(
    job: Job,
    choice: Choice,
    settings: Settings,
    jobs: int | None,
    reproducers: Path | None,
    listener: Listener,
) -> FixReport:
    """`job.save` is the file to write. It runs one graph at a time, on `jobs` cores.

    Raises InputError, Unavailable or Interrupted.
    """
    assert job.save is not None
    check_jobs(jobs)
    job, seconds = dataclasses.replace(job, is_a_fix=True), settings.budget or DEFAULT_SECONDS
    if max(len(choice.opsets), len(choice.runtimes), len(choice.torches) + len(choice.pythons)) > 1:
        raise InputError("fix writes one graph: name at most one torch, one opset and one runtime")
    for name in (name for name in choice.exporters if not EXPORTERS[name].is_torchs):
        raise InputError(f"fix works around torch's own exporters, and not around that of {name}")
    diagnosis = min(settings.diagnose, _SECONDS_FOR_THE_BLAME)
    settings = dataclasses.replace(settings, threads=jobs or min(usable_cores(), 8), diagnose=diagnosis)
    with (
        Workspace(settings, listener) as workspace,
        Overwritten(workspace, undoes=True) as overwritten,
        contextlib.ExitStack() as alive,
    ):
        head_start(workspace, job, choice)
        saver, started = Saver(workspace, job, overwritten), time.monotonic()
        as_it_is = dataclasses.replace(choice, exporters=(), opsets=()) if job.brings_its_graph else choice
        cells = plan(Planner(job, as_it_is, workspace, overwritten), alive)
        _require_a_model(job, cells)
        saver.expect(cells)
        session = alive.enter_context(SubjectSession(workspace))
        verified: list[Cell] = []

        def keep(passed: CellRun) -> None:
            saver.keep(passed)
            verified.append(passed.cell)

        try:
            until = started + seconds * _SHARE_FOR_THE_CHECK if settings.budget else None
            run = _first_run(session, cells, until, alive)
            if run.result.is_finding and settings.diagnose:
                folder = (reproducers or default_reproducers()).absolute()
                folder /= folder_name(run.cell.subject, run.result)
                run.result = with_reproducer(folder, run, describe_finding)
            run, outcome = _repaired(run, choice, started + seconds, keep, alive)
        except KeyboardInterrupt:
            cell = session.latest.cell if session.latest else cells[-1]
            stopped = Repair(status="none", remedies=[], reason="interrupted before any graph was verified")
            known = dataclasses.replace(
                unfinished_result(cell, session.latest), repair=stopped, unfinished=True
            )
            raise Interrupted([(cell, known)]) from None
        assert run.graph is not None
        original = run.graph.before_tools
        is_users = isinstance(run.cell.graph_source, UserFile) and original.info
        for cell in verified:
            saver.write(cell, original.path if is_users else None)
        return FixReport(dataclasses.replace(run.result, repair=outcome), Path(str(job.save)))


def _repaired(
    run: CellRun, choice: Choice, until: float, keep: Callable[[CellRun], None], alive: contextlib.ExitStack
) -> tuple[CellRun, Repair]:
    """The last search of the export as it is, and what became of it."""
    assert run.graph is not None
    exporters = _exporters(run.graph.workspace, run.cell, choice)
    has_the_opset = not choice.opsets or run.graph.opset in choice.opsets
    is_allowed = has_the_opset and run.graph.exporter.name in exporters
    if run.result.status == "pass" and is_allowed:
        again = alive.enter_context(SubjectSession(fresh_workspace(run.graph, run.graph.signature.domain)))
        run = _run(again, run.cell, None, alive)
    if run.result.status == "pass" and is_allowed:
        keep(run)
        return run, Repair(status="unchanged", remedies=[], verified=verification(run))
    return run, repair(run, exporters, next(iter(choice.opsets), None), until - time.monotonic(), keep)


def _require_a_model(job: Job, cells: Sequence[Cell]) -> None:
    if not cells:
        raise InputError(f"--only {' '.join(job.only)} is in the name of no file or part")
    if not cells[0].reference.has_torch_model:
        raise InputError("fix exports the model anew, so it needs the torch model: name it with --against")
    if isinstance(cells[0].graph_source, ExportByRuntime):
        raise InputError(f"{cells[0].runtime.name} makes its own export, so there is no file to write")


def _first_run(
    session: SubjectSession, cells: Sequence[Cell], until: float | None, alive: contextlib.ExitStack
) -> CellRun:
    """The check of the last cell that can run here: dynamo's, which is torch's default, before TorchScript's."""
    for cell in reversed(cells):
        run = _run(session, cell, until, alive)
        if run.result.status != "skip":
            return run
    raise Unavailable(str(run.result.message))


def _run(session: SubjectSession, cell: Cell, until: float | None, alive: contextlib.ExitStack) -> CellRun:
    run = alive.enter_context(session.run(cell, (), until))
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
