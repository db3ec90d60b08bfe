"""Stand between a script and torch's exporters, and write a record of each export."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import os
import shutil
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from everyshape.protocol.channel import dumps
from everyshape.protocol.example import GRAPH, MODEL, OPTIONS, RECORD, ExportRecord
from everyshape.sources.pickling import pickle_to
from everyshape.worker.capture.given import GivenModel
from everyshape.worker.capture.journal import Journal
from everyshape.worker.errors import as_library_error

_NOT_OPTIONS = ("model", "args", "kwargs", "f")


class Recorder:
    """The wrappers of `torch.onnx.export`, and of what turns a model into something else that it takes."""

    def __init__(self, folder: Path) -> None:
        self.count = 0
        # The error of the latest export.
        self.failure: Exception | None = None
        export = getattr(torch, "export", None)
        self.program_classes = (export.ExportedProgram,) if export else ()
        self._folder, self._journal, self._is_busy = folder, Journal(folder), False
        # Each object is kept beside what is known of it, so that its id stays its own.
        self._originals: dict[int, tuple[Any, Any]] = {}
        self._programs: dict[int, tuple[Any, GivenModel]] = {}
        self._results: dict[int, tuple[Any, int]] = {}

    def install(self) -> None:
        self._journal.install()
        for owner, name, wrapper in [
            (torch.onnx, "export", self._export),
            (getattr(torch.onnx, "utils", None), "export", self._export),
            (getattr(torch.onnx, "ONNXProgram", None), "save", self._save),
            (getattr(torch, "export", None), "export", self._capture),
            (torch.jit, "trace", self._compile),
            (torch.jit, "script", self._compile),
        ]:
            if hasattr(owner, name):
                setattr(owner, name, self._wrapped(getattr(owner, name), wrapper))

    def _wrapped(self, function: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def outermost(*args: Any, **kwargs: Any) -> Any:
            # torch.jit.script looks names up in its caller's frame, which only a module's methods do without.
            if self._is_busy or (
                wrapper == self._compile and not (args and isinstance(args[0], torch.nn.Module))
            ):
                return function(*args, **kwargs)
            bound = inspect.signature(function).bind(*args, **kwargs)
            explicit = dict(bound.arguments)
            bound.apply_defaults()
            with self._busy():
                return wrapper(
                    functools.partial(function, *args, **kwargs), ChainMap(explicit, bound.arguments)
                )

        return outermost

    @contextlib.contextmanager
    def _busy(self) -> Iterator[None]:
        self._is_busy = True
        try:
            yield
        finally:
            self._is_busy = False

    def _compile(self, call: Callable[[], Any], given: Mapping[str, Any]) -> Any:
        """A trace has frozen the very branches that are in question, so the module behind it is the reference."""
        compiled = call()
        self._originals[id(compiled)] = compiled, self._original(next(iter(given.values())))
        return compiled

    def _original(self, model: Any) -> Any:
        return self._originals.get(id(model), (None, model))[1]

    def _capture(self, call: Callable[[], Any], given: Mapping[str, Any]) -> Any:
        copy = self._folder / f"program-{len(self._programs)}.pickle"
        model = GivenModel(given["mod"], given["args"], given["kwargs"] or {}, given["dynamic_shapes"], copy)
        program = call()
        self._programs[id(program)] = program, model
        return program

    def _save(self, call: Callable[[], Any], given: Mapping[str, Any]) -> Any:
        if id(given["self"]) in self._results:
            self._journal.latest = self._results[id(given["self"])][1]
            self._journal.wrote(given["destination"])
        return call()

    def _export(self, call: Callable[[], Any], given: ChainMap[str, Any]) -> Any:
        folder = self._folder / str(self.count)
        (folder / GRAPH).mkdir(parents=True, exist_ok=True)
        is_dynamo = bool(given.get("dynamo")) or isinstance(given["model"], self.program_classes)
        model = self._given_model(given, folder / MODEL)
        record = model.record(is_dynamo, list(given.get("input_names") or ()), given.get("dynamic_axes"))
        record = dataclasses.replace(record, asked_opset=given.get("opset_version"))
        options = {name: value for name, value in given.maps[0].items() if name not in _NOT_OPTIONS}
        if is_dynamo:
            options.update(dynamo=True, dynamic_shapes=model.dynamic_shapes)
        if not pickle_to(folder / OPTIONS, options):
            record = dataclasses.replace(record, options=str(folder / OPTIONS))
        target = given["f"]
        file = _path_of(target)
        before, self.failure = _files_beside(file), None
        try:
            with self._journal.paused():
                result = call()
        except Exception as error:
            self.failure = error
            self._write(folder, dataclasses.replace(record, failure=as_library_error(error)))
            raise
        graph = folder / GRAPH / (file.name if file else "model.onnx")
        with self._journal.paused():
            if file:
                getattr(target, "flush", lambda: None)()
                for path, _ in _files_beside(file) - before:
                    shutil.copyfile(path, graph.with_name(path.name))
                shutil.copyfile(file, graph)
            elif hasattr(target, "getvalue"):
                graph.write_bytes(target.getvalue())
            else:
                result.save(graph)
        self._results[id(result)] = result, self.count
        self._journal.exported(self.count, file)
        self._write(folder, dataclasses.replace(record, file=str(file) if file else None, graph=graph.name))
        return result

    def _given_model(self, given: Mapping[str, Any], copy: Path) -> GivenModel:
        model, args, kwargs = given["model"], given["args"], given.get("kwargs")
        if isinstance(model, self.program_classes):
            if not self._programs:  # It was loaded from a file, and is all that there is of the model.
                args, kwargs = model.example_inputs
                return GivenModel(model.module(), args, kwargs, None, copy)
            # One that is not known comes from the latest, as by `run_decompositions`.
            known = self._programs.get(id(model), list(self._programs.values())[-1])[1]
            if known.copy.exists():
                shutil.copyfile(known.copy, copy)
            return known
        args = args if isinstance(args, tuple) else (args,)
        if not kwargs and args and isinstance(args[-1], dict):
            args, kwargs = args[:-1], args[-1]
        return GivenModel(self._original(model), args, kwargs or {}, given.get("dynamic_shapes"), copy)

    def _write(self, folder: Path, record: ExportRecord) -> None:
        (folder / RECORD).write_bytes(dumps(record))
        self.count += 1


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
