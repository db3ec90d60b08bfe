"""`fix`: check a model, repair what is found, and write the graph once it is verified."""

import contextlib
import dataclasses
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everyshape.api.check import options_of_call, start_servers
from everyshape.api.check_report import CheckReport
from everyshape.api.job import Job
from everyshape.diagnose.diagnosis import diagnose
from everyshape.diagnose.folders import folder_name
from everyshape.diagnose.reproducer import with_reproducer
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.files import describe_file
from everyshape.engine.workspace import Workspace
from everyshape.events import Listener, ignore
from everyshape.exporters import DYNAMO, EXPORTERS, TORCHSCRIPT
from everyshape.graph_sources import Export, ExportByRuntime, ScriptFile
from everyshape.options import Options
from everyshape.protocol.errors import Unavailable
from everyshape.protocol.tensor import PRECISIONS
from everyshape.repair.beyond import guard_for_the_ranges
from everyshape.repair.later_steps import Keep, ShippedRepair
from everyshape.repair.repairing import DEFAULT_SECONDS, repair
from everyshape.repair.verifying import fresh_workspace, verification
from everyshape.report.bug_report import describe_finding
from everyshape.report.repairs import repair_text
from everyshape.report.terminal import detail
from everyshape.results.result import Repair, Result
from everyshape.run.searching import CellRun
from everyshape.run.session import Interrupted, ProblemSession, interrupted_result, new_run
from everyshape.sources.graph_file import GraphModel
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
    on_event: Listener = ignore,
    **options: Any,
) -> FixReport:
    """Write to `out` a graph of the model that is verified at every shape, or else one that raises where it is not.

    The other arguments are those of `check`. `exporter` and `opset` limit what may change, and `budget` is the time
    for the whole. Where no graph is verified, nothing is written. Raises InputError as `check` does.
    """
    try:
        return run_fix(options_of_call("fix", model, inputs, dims, {**options, "save": out}), on_event)
    except Unavailable as reason:
        raise InputError(str(reason)) from None


def run_fix(options: Options, listener: Listener) -> FixReport:
    """`options.save` is the file to write. Raises InputError, Unavailable or Interrupted."""
    _require_one_target(options)
    # The user's own graph is checked as it is. The exporter and the opset then hold for its repair.
    as_it_is = options.but(exporter=(), opset=()) if options.brings_its_graph else options
    brief = options.but(diagnose_time=min(options.diagnose_time, _SECONDS_FOR_THE_BLAME))
    with Workspace(brief, listener) as workspace, contextlib.ExitStack() as alive:
        start_servers(workspace)
        job, started = alive.enter_context(Job(workspace, as_it_is, is_a_fix=True)), time.monotonic()
        cells, _ = job.load()
        _require_a_model(workspace, cells[0])
        session, seconds = alive.enter_context(ProblemSession(workspace)), options.budget or DEFAULT_SECONDS
        verified: list[tuple[Cell, Path | None]] = []

        def keep(passed: CellRun, like: Path | None) -> Path:
            verified.append((passed.cell, like))
            return job.copy_of(passed)

        try:
            run = _first_run(
                session, cells, options.budget and started + seconds * _SHARE_FOR_THE_CHECK, alive
            )
            if run.result.is_finding and options.diagnose:
                folder = job.reproducers / folder_name(run.cell.problem, run.result)
                run.finished = with_reproducer(folder, run, describe_finding)
            run, outcome = _repaired(run, options, started + seconds, job, keep, alive)
        except KeyboardInterrupt:
            latest = session.latest or new_run(cells[-1])
            stopped = Repair(status="none", remedies=[], reason="interrupted before any graph was verified")
            known = dataclasses.replace(interrupted_result(latest), repair=stopped, unfinished=True)
            raise Interrupted([(latest.cell, known)]) from None
        if outcome["status"] != "none":
            job.write(*verified[-1])
        return FixReport(dataclasses.replace(run.result, repair=outcome), Path(str(options.save)))


def _require_one_target(options: Options) -> None:
    if max(len(options.opset), len(options.runtime), len(options.torch) + len(options.python)) > 1:
        raise InputError("fix writes one graph: name at most one torch, one opset and one runtime")
    for name in options.exporter:
        if not EXPORTERS[name].is_torchs:
            raise InputError(f"fix works around torch's own exporters, and not around that of {name}")


def _repaired(
    run: CellRun, options: Options, until: float, job: Job, keep: Keep, alive: contextlib.ExitStack
) -> tuple[CellRun, Repair]:
    """The last search of the export as it is, and what became of it."""
    if run.graph is None:
        raise InputError(f"{run.result.message}; {'; '.join(run.result.notes)}")
    if run.result.status == "inconclusive":
        return run, Repair(
            status="none", remedies=[], reason="no graph can be verified until the check has a verdict"
        )
    has_model = run.cell.problem.has_torch_model
    exporters = _exporters(run.graph.workspace, run.cell, options) if has_model else [run.graph.exporter.name]
    source = run.cell.graph_source
    record = source.record if isinstance(source, ScriptFile) and run.result.is_finding else None
    is_old = record and record.by_default and (record.failure or record.names_numbers)
    if is_old and TORCHSCRIPT.name in exporters and (cells := job.load_with_old_exporter()):
        old = _first_run(alive.enter_context(ProblemSession(run.graph.workspace)), cells, None, alive)
        return run, _with_old_exporter(_repaired(old, options, until, job, keep, alive)[1])
    has_the_opset = not options.opset or run.graph.opset in options.opset
    is_allowed = has_the_opset and run.graph.exporter.name in exporters
    if run.result.status == "pass" and is_allowed and has_model and guard_for_the_ranges(run, None):
        is_allowed = False  # It must be exported again, with a guard.
    if run.result.status == "pass" and is_allowed:
        again = alive.enter_context(ProblemSession(fresh_workspace(run.graph, run.graph.signature.domain)))
        run = _run(again, run.cell, None, alive)
    if run.result.status == "pass" and is_allowed and run.graph:
        keep(run, run.graph.before_tools.path if run.cell.problem.graph else None)
        return run, Repair(status="unchanged", remedies=[], verified=verification(run))

    def remedy(faulty: CellRun, on_verified: Callable[[CellRun], object]) -> Repair:
        if not has_model:
            reason = (
                "precision is not the cause, and other repairs need the torch model: name it with --against"
            )
            return Repair(status="none", remedies=[], reason=reason)
        return repair(
            faulty, exporters, next(iter(options.opset), None), until - time.monotonic(), on_verified
        )

    return run, alive.enter_context(
        ShippedRepair(run, remedy, job.after_later_steps, keep, until, is_allowed)
    ).repair()


def _with_old_exporter(outcome: Repair) -> Repair:
    """The outcome for a script as it is, from that of the same script with `dynamo=False`."""
    if outcome["status"] == "none":
        return outcome
    call = "your_export(dynamo=False)  # Your call of torch.onnx.export, with that argument added."
    lines = re.sub(r"your_export\(\).*", call, outcome.get("lines", ""))
    return {
        **outcome,
        "status": "repaired" if outcome["status"] == "unchanged" else outcome["status"],
        "remedies": ["added dynamo=False to the call", *outcome["remedies"]],
        "lines": lines if call in lines else f"{call}\n\n{lines}".strip(),
    }


def _require_a_model(workspace: Workspace, cell: Cell) -> None:
    """Only a narrow graph can be repaired from another graph."""
    model, graph = cell.problem.model, cell.problem.graph
    if isinstance(model, GraphModel) and graph:
        is_narrow = cell.after or describe_file(workspace, graph.path).precision != PRECISIONS[-1]
        if not is_narrow or (model.is_own_reference and not cell.after):
            raise InputError(
                "fix exports the model anew, so it needs the torch model: name it with --against. "
                "For a float16 or quantised graph, the float32 one will do"
            )
    if isinstance(cell.graph_source, ExportByRuntime):
        raise InputError(f"{cell.runtime.name} makes its own export, so there is no file to write")


def _first_run(
    session: ProblemSession, cells: Sequence[Cell], until: float | None, alive: contextlib.ExitStack
) -> CellRun:
    """The check of the last cell that can run here: dynamo's, which is torch's default, before TorchScript's."""
    for cell in reversed(cells):
        run = _run(session, cell, until, alive)
        if run.result.status != "skip":
            return run
    raise Unavailable(str(run.result.message))


def _run(session: ProblemSession, cell: Cell, until: float | None, alive: contextlib.ExitStack) -> CellRun:
    run = alive.enter_context(session.run(cell, (), until))
    CheckReport((run.result,)).raise_if_invalid()
    run.finished = diagnose(run, until).result
    return run


def _exporters(workspace: Workspace, cell: Cell, options: Options) -> list[str]:
    """Those that a repair may use."""
    named = options.exporter or list(cell.runtime.opsets) or [DYNAMO.name, TORCHSCRIPT.name]
    reasons = {
        name: Export(name, None).why_unusable(workspace.torch_of(cell), cell.has_patch) for name in named
    }
    if all(reasons.values()):
        raise Unavailable(str(reasons[named[0]]))
    return [name for name, reason in reasons.items() if not reason]
