"""Stand between a script and the exporters, and write a record of each export."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import os
import shutil
from collections import ChainMap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from everyshape.protocol.channel import dumps
from everyshape.protocol.example import GRAPH, LIBRARIES, MODEL, OPTIONS, RECORD, ExportRecord, ScriptChanges
from everyshape.sources.backups import Backups
from everyshape.sources.pickling import pickle_as_program, pickle_to
from everyshape.worker.capture.entry_points import ENTRY_POINTS, Arguments, ExportRequest, Wrappers
from everyshape.worker.capture.given import GivenModel
from everyshape.worker.capture.journal import Journal
from everyshape.worker.capture.lineage import Lineage, is_program
from everyshape.worker.errors import as_library_error
from everyshape.worker.weights import weights_digest

# Stands in for a function. It is given the call to make, and that call's arguments.
_Wrapper = Callable[[Callable[[], Any], Arguments], Any]
# The functions whose native code writes a file, each with the place of that among its arguments.
_NATIVE_WRITERS = {
    ("torch", "save"): 1,
    ("torch.jit", "RecursiveScriptModule.save"): 1,
    ("torch.export", "save"): 1,
    ("onnx.shape_inference", "infer_shapes_path"): 1,
    ("safetensors.torch", "save_file"): 1,
}


class _Failed(NamedTuple):
    """An export that raised: its number, its module with what tells that from others, and its file."""

    number: int
    module: torch.nn.Module
    identity: object
    file: Path | None


class Recorder:
    """The wrappers of the exporters, and of what turns a model into something else that they take."""

    def __init__(self, folder: Path, backups: Backups | None, changes: ScriptChanges) -> None:
        self.count, self._changes = 0, changes
        # The error of the latest export.
        self.failure: Exception | None = None
        self._folder, self._backups, self._journal = folder, backups, Journal(folder)
        self._lineage, self._is_busy, self._captures = Lineage(), False, 0
        self._results: dict[int, tuple[Any, int]] = {}
        self._failed: list[_Failed] = []

    def install(self) -> None:
        self._journal.install()
        wrappers: dict[tuple[str, str], _Wrapper] = {
            **{place: functools.partial(self._export, read) for place, read in ENTRY_POINTS.items()},
            ("torch.onnx", "ONNXProgram.save"): self._save,
            ("torch.export", "export"): self._capture,
            ("torch.export", "export_for_training"): self._capture,
            ("torch.export", "draft_export"): self._capture,
            ("torch.export", "ExportedProgram.run_decompositions"): self._derive,
            ("torch.export", "ExportedProgram.module"): self._derive,
            ("torch.jit", "trace"): self._compile,
            ("torch.jit", "script"): self._compile,
        }
        replaced = Wrappers()
        for place, wrapper in wrappers.items():
            replaced.add(*place, functools.partial(self._wrapped, wrapper=wrapper))
        for place, position in _NATIVE_WRITERS.items():
            replaced.add(*place, functools.partial(self._announcing, position=position))
        replaced.add(
            "onnxruntime", "InferenceSession.__init__", functools.partial(self._announcing, position=2)
        )

    def _wrapped(self, function: Callable[..., Any], wrapper: _Wrapper) -> Callable[..., Any]:
        @functools.wraps(function)
        def outermost(*args: Any, **kwargs: Any) -> Any:
            # torch.jit.script looks names up in its caller's frame, which only a module's methods do without.
            is_of_a_function = wrapper == self._compile and not (
                args and isinstance(args[0], torch.nn.Module)
            )
            signature = None if self._is_busy or is_of_a_function else inspect.signature(function)
            # A function that only passes its arguments on leads to one that names them.
            if signature is None or list(signature.parameters) == ["args", "kwargs"]:
                return function(*args, **kwargs)
            if self._changes.old_exporter and "dynamo" in signature.parameters:
                kwargs = {"dynamo": False, **kwargs}
            bound = signature.bind(*args, **kwargs)
            explicit = dict(bound.arguments)
            bound.apply_defaults()
            self._is_busy = True
            try:
                return wrapper(
                    functools.partial(function, *args, **kwargs), ChainMap(explicit, bound.arguments)
                )
            finally:
                self._is_busy = False

        return outermost

    def _announcing(self, function: Callable[..., Any], position: int) -> Callable[..., Any]:
        @functools.wraps(function)
        def announced(*args: Any, **kwargs: Any) -> Any:
            name = list(inspect.signature(function).parameters)[position]
            target = args[position] if position < len(args) else kwargs.get(name)
            for earlier in args[:position]:
                self._journal.read(earlier)
            self._before_writing(getattr(target, "optimized_model_filepath", target))
            return function(*args, **kwargs)

        return announced

    def _before_writing(self, target: Any) -> None:
        if self._backups and target:
            self._backups.before_writing(target)

    def _compile(self, call: Callable[[], Any], given: Arguments) -> Any:
        compiled = call()
        self._lineage.compiled(compiled, next(iter(given.values())))
        return compiled

    def _capture(self, call: Callable[[], Any], given: Arguments) -> Any:
        self._captures += 1
        args, kwargs, copy = given["args"], given["kwargs"] or {}, self._folder / f"program-{self._captures}"
        module = self._lineage.module_behind(given["mod"], args, kwargs)
        model = GivenModel(module, args, kwargs, given["dynamic_shapes"], copy)
        program = call()
        self._lineage.captured(program, model)
        return program

    def _derive(self, call: Callable[[], Any], given: Arguments) -> Any:
        derived = call()
        self._lineage.derived(derived, given["self"])
        if not is_program(derived):
            pickle_as_program(derived, given["self"])
        return derived

    def _save(self, call: Callable[[], Any], given: Arguments) -> Any:
        if id(given["self"]) in self._results:
            self._journal.exported(self._results[id(given["self"])][1], given["destination"], True)
        return call()

    def _export(
        self, read: Callable[[Arguments], ExportRequest], call: Callable[[], Any], given: Arguments
    ) -> Any:
        request, folder = read(given), self._folder / str(self.count)
        (folder / GRAPH).mkdir(parents=True, exist_ok=True)
        model, file = self._given_model(request, folder / MODEL), _path_of(request.target)
        record = self._record_of(request, model, folder)
        record = dataclasses.replace(record, file=str(file) if file else None)
        if not self.count:
            (folder / LIBRARIES).write_text("\n".join(record.libraries), "utf-8")
            (folder / LIBRARIES).replace(self._folder / LIBRARIES)
        retried = tuple(each.number for each in self._failed if _is_retry(each, model.module, file))
        self._before_writing(request.target)
        before, self.failure = _files_beside(file), None
        try:
            with self._journal.paused():
                stand_in = self._changes.stand_ins.get(self.count)
                result = _give(Path(stand_in), request, file) if stand_in else call()
        except Exception as error:
            self.failure = error
            self._failed.append(_Failed(self.count, model.module, _identity(model.module), file))
            self._write(folder, dataclasses.replace(record, failure=as_library_error(error)))
            raise
        graph = folder / GRAPH / (file.name if file else "model.onnx")
        with self._journal.paused():
            if file:
                getattr(request.target, "flush", lambda: None)()
                for path, _ in _files_beside(file) - before:
                    shutil.copyfile(path, graph.with_name(path.name))
                shutil.copyfile(file, graph)
            elif hasattr(request.target, "getvalue"):
                graph.write_bytes(request.target.getvalue())
            else:
                request.save(result, graph)
        self._results[id(result)] = result, self.count
        self._journal.exported(self.count, file, is_in_memory=file is None or request.is_dynamo)
        self._write(folder, dataclasses.replace(record, graph=graph.name, retried=retried))
        return result

    def _record_of(self, request: ExportRequest, model: GivenModel, folder: Path) -> ExportRecord:
        is_dynamo = request.is_dynamo or is_program(request.model)
        record = model.record(is_dynamo, list(request.input_names), request.dynamic_axes)
        record = dataclasses.replace(record, asked_opset=request.opset)
        if is_dynamo and request.dynamic_axes and not request.dynamic_shapes and request.options is not None:
            entries = (name for name in request.dynamic_axes if name in request.input_names)
            by_default = "dynamo" not in request.options and not is_program(request.model)
            record = dataclasses.replace(
                record, old_axes=dict(zip(entries, request.input_names)), by_default=by_default
            )
        if request.options is None:
            return record
        of_dynamo = {"dynamo": True, "dynamic_shapes": model.dynamic_shapes} if is_dynamo else {}
        record = dataclasses.replace(record, named_outputs=len(request.options.get("output_names") or ()))
        trouble = pickle_to(folder / OPTIONS, {**request.options, **of_dynamo})
        return record if trouble else dataclasses.replace(record, options=str(folder / OPTIONS))

    def _given_model(self, request: ExportRequest, copy: Path) -> GivenModel:
        if not is_program(request.model):
            module = self._lineage.module_behind(request.model, request.args, request.kwargs)
            return GivenModel(module, request.args, request.kwargs, request.dynamic_shapes, copy)
        if known := self._lineage.model_behind(request.model):
            if known.copy.exists():
                shutil.copyfile(known.copy, copy)
            return known
        args, kwargs = request.model.example_inputs or (request.args, request.kwargs)
        module = request.model.module()
        pickle_as_program(module, request.model)
        return GivenModel(module, args, kwargs, None, copy)

    def _write(self, folder: Path, record: ExportRecord) -> None:
        (folder / RECORD).write_bytes(dumps(dataclasses.replace(record, number=self.count)))
        self.count += 1


def _give(graph: Path, request: ExportRequest, file: Path | None) -> Any:
    """Do with a graph, and the data in its folder, what the exporter would have done with its own."""
    if hasattr(request.target, "write"):
        request.target.write(graph.read_bytes())
    elif file:
        for part in filter(Path.is_file, graph.parent.iterdir()):
            shutil.copyfile(part, file.with_name(part.name))
    if not (request.is_dynamo or is_program(request.model)):
        return None
    from onnxscript import ir

    return torch.onnx.ONNXProgram(ir.load(graph), None)


def _is_retry(failed: _Failed, module: torch.nn.Module, file: Path | None) -> bool:
    """Whether an export is of a model that failed: of itself, of a copy, or of a wrapper for the same file."""
    is_wrapped = (
        file is not None and file == failed.file and any(p is failed.module for p in module.modules())
    )
    return module is failed.module or is_wrapped or _identity(module) == failed.identity


def _identity(module: torch.nn.Module) -> object:
    """The classes, settings and weights of a module's parts."""
    plain = (bool, int, float, str)
    parts = [
        (type(part), {n: v for n, v in vars(part).items() if isinstance(v, plain) and n != "training"})
        for part in module.modules()
    ]
    return parts, weights_digest(module)


def _path_of(target: Any) -> Path | None:
    """The file that an export writes, given its path or the open file."""
    name = target if isinstance(target, (str, os.PathLike)) else getattr(target, "name", None)
    return Path(name).absolute() if isinstance(name, (str, os.PathLike)) else None


def _files_beside(file: Path | None) -> set[tuple[Path, int]]:
    """The files in a graph's folder and when each was written, which shows those that hold its weights."""
    with contextlib.suppress(OSError):
        beside = [path for path in file.parent.iterdir() if path != file] if file else []
        return {(path, path.stat().st_mtime_ns) for path in beside if path.is_file()}
    return set()
