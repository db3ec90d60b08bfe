"""The cells for the exports that a script made, or that the caller's own arguments of `torch.onnx.export` make."""

import dataclasses
import functools
from pathlib import Path

import numpy as np

from everyshape.api.planner import Planner
from everyshape.api.scripts import Export, Left, run_script
from everyshape.engine.binding import slots_of, swapped_names
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.script_file import ScriptFile
from everyshape.engine.references.base import Reference
from everyshape.events import Preparing
from everyshape.infer.draft import from_example, settle_by_export
from everyshape.protocol.errors import LibraryError
from everyshape.protocol.example import MODEL, ExportArguments, ExportRecord, Script
from everyshape.protocol.tensor import Tensor
from everyshape.scheduler.targets import torches_of
from everyshape.sources.live import LiveModel
from everyshape.sources.named import locate
from everyshape.spec.errors import InputError

# Other threads add up in another order, so a copy's answer is held only this near to the script's own.
_SAME_ANSWER = 0.02


def captured_cells(planner: Planner, name: str, job: Script | ExportArguments) -> list[Cell]:
    """With `--exporter` or `--opset`, everyshape exports each model anew, and that is what is checked."""
    choice, workspace = planner.choice, planner.workspace
    if len(torches_of(choice, workspace.interpreters)) > 1:
        raise InputError(f"{name} writes the same files under each torch: check one torch at a time")
    workspace.emit(Preparing(name, "running the script" if isinstance(job, Script) else "exporting"))
    exports, cells = run_script(workspace, planner.torch(), job, planner.job.is_a_fix), []
    for export in exports:
        graphs: dict[str, ScriptFile | None] = {}
        if choice.exporters or choice.opsets:
            graphs[name if len(exports) == 1 else f"{name}: export {int(export.folder.name) + 1}"] = None
        elif isinstance(job, Script) and export.left:
            graphs = {f"{name}: {_label(export, left)}": _file(planner, export, left) for left in export.left}
        else:
            graphs[name] = _file(planner, export, export.written)
        graphs = {label: graph for label, graph in graphs.items() if planner.is_wanted(label)}
        if graphs:
            hook = job.source if isinstance(job, ExportArguments) else None
            cells += _cells_of(planner, export, graphs, hook if isinstance(hook, LiveModel) else None)
    return cells


def _cells_of(
    planner: Planner, export: Export, graphs: dict[str, ScriptFile | None], given: LiveModel | None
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
    subject = planner.inferred(label, source, draft, first, _notes(record), inspect=inspect)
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
    )


def _label(export: Export, left: Left) -> str:
    if not left.lasts:
        return f"export {int(export.folder.name) + 1}, of which no file is left"
    return str(left.path.relative_to(Path.cwd()) if left.path.is_relative_to(Path.cwd()) else left.path)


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
