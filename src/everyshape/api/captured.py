"""The cells for the exports that a script made, or that the caller's own arguments of `torch.onnx.export` make."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from everyshape.api.graph_plans import graph_cells
from everyshape.api.job import Job
from everyshape.api.planner import Planner
from everyshape.api.scripts import Export, Left, ScriptRun, run_script
from everyshape.engine.binding import slots_of, swapped_names
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.script_file import ScriptFile
from everyshape.engine.graphs.user_file import UserFile
from everyshape.engine.references.base import Reference
from everyshape.events import Notice, Preparing
from everyshape.infer.draft import from_example, settle_by_export
from everyshape.protocol.errors import LibraryError
from everyshape.protocol.example import MODEL, ExportArguments, ExportRecord, Script
from everyshape.protocol.tensor import Tensor
from everyshape.results.result import NO_TORCH, Result, Status, Target
from everyshape.scheduler.targets import torches_of
from everyshape.sources.live import LiveModel
from everyshape.sources.named import locate
from everyshape.spec.case import ORIGINAL
from everyshape.spec.errors import InputError
from everyshape.spec.files import shortest_path

# Other threads add up in another order, so a copy's answer is held only this near to the script's own.
_SAME_ANSWER = 0.02


def captured_cells(planner: Planner, name: str, job: Script | ExportArguments) -> list[Cell]:
    """With `--exporter` or `--opset`, everyshape exports each model anew, and that is what is checked."""
    choice, workspace = planner.choice, planner.workspace
    if len(torches_of(choice, workspace.interpreters)) > 1:
        raise InputError(f"{name} writes the same files under each torch: check one torch at a time")
    workspace.emit(Preparing(name, "running the script" if isinstance(job, Script) else "exporting"))
    run = run_script(workspace, planner.torch(), job, planner.overwritten)
    if planner.job.is_a_fix and run.stopped_in:
        run = ScriptRun([run.stopped_in], run.stopped_in)
    retried = {number for export in run.exports for number in export.record.retried}
    exports = [export for export in run.exports if int(export.folder.name) not in retried]
    hook = job.source if isinstance(job, ExportArguments) and isinstance(job.source, LiveModel) else None
    cells: list[Cell] = []
    for export in exports:
        graphs: dict[str, ScriptFile | None] = {}
        if choice.exporters or choice.opsets:
            graphs[name if len(exports) == 1 else f"{name}: export {int(export.folder.name) + 1}"] = None
        elif not isinstance(job, Script):
            graphs[name] = _file(planner, export, export.written)
        elif export.record.failure:
            graphs[f"{name}: {_failed_label(export)}"] = _file(planner, export, None)
        else:
            graphs = {
                f"{name}: {_label(export, left)}": _file(planner, export, left)
                for left in _own(planner, export)
            }
        graphs = {label: graph for label, graph in graphs.items() if planner.is_wanted(label)}
        try:
            cells += _cells_of(planner, export, graphs, hook, _history(run, export)) if graphs else []
        except InputError as error:
            if planner.job.is_a_fix or not isinstance(job, Script):
                raise
            planner.settled += [_unchecked(planner, label, graph, error) for label, graph in graphs.items()]
    return cells + _other_files(planner, name, run, has_exports=bool(exports))


def _own(planner: Planner, export: Export) -> list[Left]:
    """`fix` writes one graph, and has no need to be told which of two equal files is meant."""
    if not planner.job.is_a_fix or planner.job.only:
        return export.left
    return list({left.info.digest: left for left in reversed(export.left)}.values())[::-1]


def _history(run: ScriptRun, export: Export) -> list[str]:
    earlier = [run.exports[number].record for number in export.record.retried]
    notes = [
        f"the script first tried a {each.exporter} export, which failed: {each.failure}" for each in earlier
    ]
    if export is run.stopped_in:
        notes.append("the script ended at this export, so any later ones were not made")
    return notes


def _unchecked(planner: Planner, label: str, graph: ScriptFile | None, error: InputError) -> Result:
    """The result of an export whose model gives no reference. One that failed is a finding all the same."""
    record, torch = graph and graph.record, planner.torch().torch
    reason = str(error).removeprefix(f"{label}: ")
    target = {"torch": torch, "exporter": record and record.exporter, "opset": graph and graph.opset}
    if record and record.failure:
        notes = [f"no diagnosis: {reason}"]
        return _settled(
            planner, label, "fail", **target, stage="export", message=str(record.failure), notes=notes
        )
    return _settled(planner, label, "invalid", **target, message=reason, file=graph and graph.file)


def _other_files(planner: Planner, script: str, run: ScriptRun, has_exports: bool) -> list[Cell]:
    """The cells and results of the files that no torch model is behind. Each is checked alone."""
    if planner.job.is_a_fix:
        if not has_exports:
            raise InputError(f"{script} called no exporter in its own process: name its model with --against")
        for path in [*run.strays, *run.damaged]:
            planner.workspace.emit(
                Notice(f"{shortest_path(path)} comes from no export, so fix leaves it out")
            )
        return []
    cells: list[Cell] = []
    choice = dataclasses.replace(planner.choice, torches=(), exporters=(), opsets=())
    for path in [*run.strays, *run.damaged]:
        file = shortest_path(path)
        if not planner.is_wanted(label := f"{script}: {file}"):
            continue
        if path in run.damaged:
            message = run.damaged[path].replace(str(path), file)
            planner.settled.append(_settled(planner, label, "fail", stage="load", message=message, file=file))
            continue
        reason = (
            f"{file} matches none of the script's exports, so it was compared with no model. Name one with "
            f"`everyshape check {file} --against MODEL`, or choose the other files with --only"
        )
        try:
            alone = Planner(Job(path), choice, planner.workspace, planner.overwritten)
            cells += graph_cells(alone, label, UserFile.find(path), None, no_reference=reason)
        except InputError as error:
            notes = [f"it cannot be checked alone either: {error}"]
            planner.settled.append(
                _settled(planner, label, "inconclusive", message=reason, file=file, notes=notes)
            )
    return cells


def _settled(planner: Planner, label: str, status: Status, **fields: Any) -> Result:
    target = Target(NO_TORCH, None, None, *planner.choice.deployments[0]).as_fields()
    return Result(label, ORIGINAL, status=status, **{**target, **fields})


def _cells_of(
    planner: Planner,
    export: Export,
    graphs: dict[str, ScriptFile | None],
    given: LiveModel | None,
    notes: list[str],
) -> list[Cell]:
    record, (label, first) = export.record, next(iter(graphs.items()))
    if record.trouble:
        raise InputError(
            f"{label}: {record.model_name} cannot be copied to a worker ({record.trouble}). Name a function that "
            "builds it, and give the file: everyshape check model.py:build --onnx model.onnx"
        )
    hook = planner.job.make_inputs
    source = LiveModel(
        str(export.folder / MODEL), record.import_paths, locate(hook) if isinstance(hook, str) else None
    )
    source = dataclasses.replace(source, hook_pickle=given.pickle_path) if given and hook else source
    draft = from_example(record.example)
    if export.written:
        slots = slots_of(export.written.info, record.slots, record.example.tensors)
        made_from = {name: slot.path for name, slot in slots.items() if slot.path}
        settle_by_export(draft, export.written.info, made_from)
        for name in swapped_names(made_from):
            draft[made_from[name]].aliases.remove(name)
    witness = functools.partial(_check_copy, label, record)
    inspect = (lambda reference: None) if planner.job.overrides.constants else witness
    subject = planner.inferred(label, source, draft, first, [*notes, *_notes(record)], inspect=inspect)
    return [
        cell
        for name, graph in graphs.items()
        for cell in planner.cells(dataclasses.replace(subject, id=name), graph)
    ]


def _file(planner: Planner, export: Export, left: Left | None) -> ScriptFile:
    written = export.written
    is_changed = left and written and left.info.digest != written.info.digest
    return ScriptFile(
        left.path if left else export.folder,
        tuple(planner.job.mapped.items()),
        export.record.exporter,
        left.info.opset if left else export.record.asked_opset,
        export.record,
        written.path if written and is_changed else None,
        bool(left and left.lasts),
        bool(left and left.is_guessed),
    )


def _label(export: Export, left: Left) -> str:
    if not left.lasts:
        return f"export {int(export.folder.name) + 1}, of which no file is left"
    return shortest_path(left.path)


def _failed_label(export: Export) -> str:
    record = export.record
    goal = shortest_path(Path(record.file)) if record.file else record.model_name
    return f"export {int(export.folder.name) + 1} ({goal})"


def _notes(record: ExportRecord) -> list[str]:
    notes = []
    if record.was_training:
        notes.append("the model was in training mode, which this exporter keeps. It is compared in eval mode")
    lists: dict[str, int] = {}
    for path in record.example.tensors:
        name, bracket, rest = path.partition("[")
        if (
            bracket
            and rest.endswith("]")
            and rest[:-1].isdecimal()
            and not any(w in name for w in ("past", "cache"))
        ):
            lists[name] = lists.get(name, 0) + 1
    return notes + [
        f"{name} is a list of {count}: the graph has an input for each, and takes no other number of them"
        for name, count in lists.items()
    ]


def _check_copy(label: str, record: ExportRecord, reference: Reference) -> None:
    """Raises InputError where the model answers otherwise here than in the script, and so is no reference."""
    if record.outputs is None:
        return
    first, second = reference.run([record.example.tensors] * 2)
    if isinstance(first, LibraryError) or isinstance(second, LibraryError):
        difference = f"raises {first}"
    else:
        # A model that is random differs from itself too, and the engine says so.
        steady = [
            n for n, t in first.outputs.items() if n in record.outputs and _is_near(t, second.outputs.get(n))
        ]
        changed = [name for name in steady if not _is_near(first.outputs[name], record.outputs[name])]
        if not changed:
            return
        difference = f"gives another output {changed[0]}"
    raise InputError(
        f"{label}: outside its script, {record.model_name} {difference}. It depends on something that the script "
        "sets up around it: name a function that does that and builds it, like model.py:build --onnx model.onnx"
    )


def _is_near(one: Tensor, other: Tensor | None) -> bool:
    if other is None or one.array.shape != other.array.shape:
        return False
    a, b = (np.nan_to_num(tensor.array.astype(np.float64)).clip(-1e4, 1e4) for tensor in (one, other))
    return not one.is_float or bool(np.linalg.norm(a - b) <= _SAME_ANSWER * np.linalg.norm(b))
