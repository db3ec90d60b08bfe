"""The exports and files that a script made, or the export that a caller's arguments of `torch.onnx.export` make."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from everyshape.compare.rule import relative_error
from everyshape.engine.binding import slots_of, swapped_names
from everyshape.engine.graphs.files import copy_graph, save_graph
from everyshape.engine.references.base import Reference
from everyshape.engine.targets import torches_of
from everyshape.events import Notice, Preparing
from everyshape.evidence import BadReference, Described, Entry, Failed, Gap, Missing, Note, UnsureOrigin
from everyshape.graph_sources import ScriptFile, UserFile
from everyshape.infer.draft import Leaf, from_example, settle_by_export
from everyshape.load.graph import load_graph
from everyshape.load.loader import Loader
from everyshape.load.script_run import Left, ScriptExport, ScriptRun, run_script
from everyshape.options import Options
from everyshape.problem import Problem, Unsearchable
from everyshape.protocol.errors import LibraryError
from everyshape.protocol.example import MODEL, ExportArguments, ExportRecord, Script
from everyshape.protocol.tensor import Tensor, narrowest
from everyshape.sources.live import LiveModel
from everyshape.sources.named import locate
from everyshape.spec.errors import InputError
from everyshape.spec.files import shortest_path

# Other threads add up in another order, so a copy's answer is held only this near to the script's own.
_SAME_ANSWER = 0.02


@dataclasses.dataclass(frozen=True)
class _Wanted:
    """One result to give for an export: its name, and its graph unless everyshape is to export the model anew."""

    name: str
    graph: ScriptFile | None
    known: Sequence[Entry] = ()


def load_script(loader: Loader, name: str, job: Script | ExportArguments) -> list[Problem | Unsearchable]:
    workspace, is_script = loader.workspace, isinstance(job, Script)
    if len(torches_of(loader.options, workspace.interpreters)) > 1:
        raise InputError(f"{name} writes the same files under each torch: check one torch at a time")
    workspace.emit(Preparing(name, "running the script" if is_script else "exporting"))
    run = run_script(workspace, loader.torch(), job, loader.overwritten, loader.changes)
    retried = {number for export in run.exports for number in export.record.retried}
    exports = [export for export in run.exports if export.number not in retried]
    if loader.for_repair and run.stopped_in:
        exports = [run.stopped_in]
    loaded: list[Problem | Unsearchable] = []
    for export in exports:
        if loader.options.exporter or loader.options.opset:
            each = [_Wanted(name if len(exports) == 1 else f"{name}: export {export.number + 1}", None)]
        elif is_script:
            each = _files_of(loader, name, export)
        else:
            each = [_wanted(loader, name, export, export.written)]
        wanted = [one for one in each if loader.is_wanted(one.name)]
        try:
            loaded += _problems_of(loader, job, export, wanted, _history(run, export)) if wanted else []
        except InputError as error:
            if loader.for_repair or not is_script:
                raise
            loaded += [_without_reference(loader, export, one, error) for one in wanted]
    if not loader.for_repair:
        return [*loaded, *_other_files(loader, name, run)]
    if not exports:
        raise InputError(f"{name} called no exporter in its own process: name its model with --against")
    for path in [*run.strays, *run.damaged]:
        workspace.emit(Notice(f"{shortest_path(path)} comes from no export, so fix leaves it out"))
    return loaded


def _files_of(loader: Loader, script: str, export: ScriptExport) -> list[_Wanted]:
    record, numbered = export.record, f"{script}: export {export.number + 1}"
    if record.failure:
        goal = shortest_path(Path(record.file)) if record.file else record.model_name
        return [_wanted(loader, f"{numbered} ({goal})", export, None)]
    files = [left for left in export.left if not (loader.for_repair and left.side_of)]
    if loader.for_repair and not loader.options.only:
        files = _shipped(export, files)
    names = [
        f"{script}: {left.side_of or shortest_path(left.path)}"
        if left.lasts
        else f"{numbered}, of which no file is left"
        for left in files
    ]
    return [_wanted(loader, name, export, left) for name, left in zip(names, files, strict=True)]


def _shipped(export: ScriptExport, files: Sequence[Left]) -> list[Left]:
    """fix writes one graph: of equal files the first, and else the narrowest of those that later steps made."""
    distinct = list({left.artifact.digest: left for left in reversed(files)}.values())[::-1]
    later = [
        left
        for left in distinct
        if not export.written or left.artifact.digest != export.written.artifact.digest
    ]
    precision = narrowest({left.artifact.precision for left in later})
    return [left for left in later if left.artifact.precision == precision] or distinct


def run_later_steps(loader: Loader, script: Script, source: ScriptFile, graph: Path) -> Path | None:
    """A copy of the file that a script makes of a graph, which stands in for an export. Raises InputError."""
    workspace, record = loader.workspace, source.record
    assert record is not None
    stand_in = workspace.new_folder() / Path(record.file or graph).name
    save_graph(workspace, graph, stand_in, source.exported)
    changes = dataclasses.replace(loader.changes, stand_ins={record.number: str(stand_in)})
    run = run_script(workspace, loader.torch(), script, loader.overwritten, changes)
    for export in run.exports[record.number : record.number + 1]:
        same = [left for left in export.left if left.path == source.path and not left.side_of]
        for left in same if source.exported else _shipped(export, export.left)[:1]:
            if export.written and left.artifact.digest != export.written.artifact.digest:
                return copy_graph(left.path, left.artifact, workspace.new_folder())
    return None


def _wanted(loader: Loader, name: str, export: ScriptExport, left: Left | None) -> _Wanted:
    record, written = export.record, export.written
    mapped = tuple(loader.options.map.items())
    if left is None or written is None:
        failed = ScriptFile(export.folder, mapped, record.exporter, record.asked_opset, record, lasts=False)
        return _Wanted(name, failed, [Failed("export", str(record.failure))])
    exported = written.path if left.artifact.digest != written.artifact.digest else None
    graph = ScriptFile(
        left.path,
        mapped,
        record.exporter,
        left.artifact.opset,
        record,
        exported,
        left.lasts,
        side_of=left.side_of,
    )
    advice = (
        f"Only its inputs and outputs say that {graph.file} comes from this export, so it may be of another model: "
        f"name that with `everyshape check {graph.file} --against MODEL`"
    )
    return _Wanted(name, graph, [UnsureOrigin(advice)] if left.is_guessed else [])


def _problems_of(
    loader: Loader,
    job: Script | ExportArguments,
    export: ScriptExport,
    wanted: Sequence[_Wanted],
    notes: list[str],
) -> list[Problem]:
    """The files of one export share its model and its inputs."""
    record, first, hook = export.record, wanted[0], loader.options.make_inputs
    if record.trouble:
        raise InputError(
            f"{first.name}: {record.model_name} cannot be copied to a worker ({record.trouble}). Name a function that "
            "builds it, and give the file: everyshape check model.py:build --onnx model.onnx"
        )
    named_hook = locate(hook) if isinstance(hook, str) else None
    model = LiveModel(str(export.folder / MODEL), record.import_paths, named_hook, libraries=record.libraries)
    if hook and isinstance(job, ExportArguments) and isinstance(job.source, LiveModel):
        model = dataclasses.replace(model, hook_pickle=job.source.pickle_path)
    draft = from_example(record.example)
    if export.written:
        slots = slots_of(export.written.artifact, record.slots, record.example.tensors)
        for slot in slots.values() if first.graph else ():
            if slot.path and slot.value and slot.path not in loader.options.constants:
                draft[slot.path] = Leaf(slot.value.dtype, [], slot.value.array)
        made_from = {name: slot.path for name, slot in slots.items() if slot.path and slot.path in draft}
        settle_by_export(draft, export.written.artifact, made_from, takes_axes=not _moved_axes(export))
        for name in swapped_names(made_from):
            draft[made_from[name]].aliases.remove(name)
    # With other constants the model is meant to answer otherwise.
    inspect = functools.partial(_check_copy, first.name, record, not loader.options.constants)
    known = [Note(text) for text in [*notes, *_notes(record), *_notes_on_old_axes(export)]]
    problem = loader.inferred(first.name, model, draft, first.graph, known, inspect=inspect)
    return [problem.but(name=one.name, graph=one.graph, known=[*one.known, *problem.known]) for one in wanted]


def _without_reference(
    loader: Loader, export: ScriptExport, wanted: _Wanted, error: InputError
) -> Unsearchable:
    graph, reason = wanted.graph, str(error).removeprefix(f"{wanted.name}: ")
    fields = {"torch": loader.torch().torch, "exporter": export.record.exporter}
    of_graph = {"opset": graph.opset, "file": graph.file} if graph else {}
    return Unsearchable(wanted.name, [*wanted.known, BadReference(reason), Described({**fields, **of_graph})])


def _other_files(loader: Loader, script: str, run: ScriptRun) -> list[Problem | Unsearchable]:
    """The files that no torch model is behind. Each is checked alone, without what the options say of the model."""
    loaded: list[Problem | Unsearchable] = []
    given = loader.options
    targets = {
        name: getattr(given, name) for name in ("python", "runtime", "runtime_python", "after", "shapes")
    }
    alone = loader.with_options(Options(**targets))
    for path in [*run.strays, *run.damaged]:
        file = shortest_path(path)
        name, described = f"{script}: {file}", Described({"file": file})
        if not loader.is_wanted(name):
            continue
        if path in run.damaged:
            loaded.append(
                Unsearchable(name, [Failed("load", run.damaged[path].replace(str(path), file)), described])
            )
            continue
        gap = Gap(
            Missing.REFERENCE,
            f"{file} matches none of the script's exports, so it was compared with no model. Name one with "
            f"`everyshape check {file} --against MODEL`, or choose the other files with --only",
        )
        try:
            loaded.append(load_graph(alone, name, UserFile(path), None, [gap]))
        except InputError as error:
            loaded.append(
                Unsearchable(name, [gap, Note(f"it cannot be checked alone either: {error}"), described])
            )
    return loaded


def _history(run: ScriptRun, export: ScriptExport) -> list[str]:
    earlier = [run.exports[number].record for number in export.record.retried]
    notes = [
        f"the script first tried a {each.exporter} export, which failed: {each.failure}" for each in earlier
    ]
    if export is run.stopped_in:
        notes.append("the script ended at this export, so any later ones were not made")
    return notes


def _notes(record: ExportRecord) -> list[str]:
    notes = []
    if record.was_training:
        notes.append("the model was in training mode, which this exporter keeps. It is compared in eval mode")
    items = (re.fullmatch(r"([^\[]*)\[\d+\]", path) for path in record.example.tensors)
    # A cache has an entry for each layer, and nobody expects another number of those.
    lists = Counter(item[1] for item in items if item and not re.search("past|cache", item[1]))
    for name, count in lists.items():
        notes.append(
            f"{name} is a list of {count}: the graph has an input for each, and takes no other number of them"
        )
    return notes


def _moved_axes(export: ScriptExport) -> dict[str, str]:
    """The entries of `dynamic_axes` that dynamo gave to another input, unless the graph shows that it did not."""
    moved = {name: other for name, other in (export.record.old_axes or {}).items() if name != other}
    if export.written is None:
        return moved
    declared, inputs = export.record.example.dynamic or {}, export.written.artifact.inputs
    is_as_declared = all(
        {index for index, dim in enumerate(inputs[slot.name].dims or ()) if not isinstance(dim, int)}
        == declared.get(slot.path, {}).keys()
        for slot in export.record.slots
        if slot.name and slot.path and slot.name in inputs
    )
    return {} if is_as_declared else moved


def _notes_on_old_axes(export: ScriptExport) -> list[str]:
    notes = []
    if export.record.by_default and (export.record.failure or export.record.names_numbers):
        notes.append(
            "this call was written for the TorchScript exporter, and from torch 2.9 the default is dynamo: "
            "add dynamo=False, or give dynamic_shapes"
        )
    if export.record.old_axes is not None and export.record.names_numbers:
        notes.append(
            "dynamo makes no input of a Python number, so each name after one goes to a later argument"
        )
    if moved := ", ".join(f"those of {name} to {other}" for name, other in _moved_axes(export).items()):
        notes.append(
            f"dynamo hands out dynamic_axes in the dict's order, and not by name, so it gave {moved}"
        )
    return notes


def _check_copy(label: str, record: ExportRecord, is_same_call: bool, reference: Reference) -> None:
    """Raises InputError where the model answers otherwise here than in the script, and so is no reference."""
    if record.outputs is None or not is_same_call:
        return
    numbers = {slot.path: slot.value for slot in record.slots if slot.path and slot.value}
    example = {**record.example.tensors, **numbers}
    (first,) = reference.run([example])
    if not isinstance(first, LibraryError):
        pairs = (
            (tensor, record.outputs[name]) for name, tensor in first.outputs.items() if name in record.outputs
        )
        if first.draws or all(_is_near(*pair) for pair in pairs):
            return
    (second,) = reference.run([example])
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
    # Rounding may flip a label or an index.
    return not one.is_float or relative_error(one, other) <= _SAME_ANSWER
