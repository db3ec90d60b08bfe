"""The functions through which a script exports to ONNX, and how the arguments of each are read."""

from __future__ import annotations

import functools
import importlib.abc
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from everyshape.internals import torch_onnx
from everyshape.internals.torch import TORCHSCRIPT_EXPORTS

# A call's arguments by name: first those that were given, then the defaults.
Arguments = ChainMap[str, Any]
_NOT_OPTIONS = ("model", "args", "kwargs", "f")


@dataclass(frozen=True)
class ExportRequest:
    """What a call asks of an exporter. `target` is a path, an open file or None.

    `options` are the keywords with which `torch.onnx.export` does the same, or None where it cannot.
    `save` writes what the call returns to a file.
    """

    model: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    is_dynamo: bool
    target: Any = None
    input_names: Sequence[str] = ()
    dynamic_axes: Any = None
    dynamic_shapes: Any = None
    opset: int | None = None
    options: Mapping[str, Any] | None = None
    save: Callable[[Any, Path], None] = field(default=lambda program, path: program.save(str(path)))


def _read_export(given: Arguments, is_dynamo: bool | None = None) -> ExportRequest:
    """`torch.onnx.export`, and with `is_dynamo` a function that has its arguments and always uses one exporter."""
    model, args, kwargs = given["model"], given["args"], given.get("kwargs")
    args = args if isinstance(args, tuple) else (args,)
    if not kwargs and args and isinstance(args[-1], dict):
        args, kwargs = args[:-1], args[-1]
    options = {name: value for name, value in given.maps[0].items() if name not in _NOT_OPTIONS}
    if is_dynamo is not None:
        public = inspect.signature(_PUBLIC_EXPORT).parameters
        options = {name: value for name, value in {**options, "dynamo": is_dynamo}.items() if name in public}
    input_names, dynamic_shapes = given.get("input_names"), given.get("dynamic_shapes")
    if issubclass(type(model), getattr(torch.onnx, "ExportableModule", ())):
        is_dynamo = True
        if not args and not kwargs:
            args, kwargs = model.example_arguments()
        input_names = model.input_names() if input_names is None else input_names
        dynamic_shapes = model.dynamic_shapes() if dynamic_shapes is None else dynamic_shapes
    return ExportRequest(
        model,
        tuple(args),
        kwargs or {},
        bool(is_dynamo or given.get("dynamo")),
        given.get("f"),
        input_names or (),
        given.get("dynamic_axes"),
        dynamic_shapes,
        given.get("opset_version"),
        options,
    )


def _read_dynamo_export(given: Arguments) -> ExportRequest:
    """Its only choice is to make every axis dynamic, and the graph then shows which stayed so."""
    return ExportRequest(given["model"], given["model_args"], given["model_kwargs"], is_dynamo=True)


def _read_transformers(given: Arguments) -> ExportRequest:
    """The model is taken here, since it is patched by the time that it reaches torch."""
    exporter, config = given["self"], given["config"]
    return ExportRequest(
        given["model"],
        (),
        dict(given["sample_inputs"]),
        is_dynamo=True,
        dynamic_shapes=getattr(config, "dynamic_shapes", None),
        opset=getattr(config, "opset_version", None),
        save=lambda returned, path: exporter.save_program(returned[0], path),
    )


_PUBLIC_EXPORT = torch.onnx.export
# Under its module and its name there, each function with the reader of its arguments. No torch has them all.
ENTRY_POINTS: dict[tuple[str, str], Callable[[Arguments], ExportRequest]] = {
    ("torch.onnx", "export"): _read_export,
    ("torch.onnx", "dynamo_export"): _read_dynamo_export,
    **dict.fromkeys(TORCHSCRIPT_EXPORTS, functools.partial(_read_export, is_dynamo=False)),
    **dict.fromkeys(torch_onnx.EXPORTS, functools.partial(_read_export, is_dynamo=True)),
    ("transformers.exporters.exporter_onnx", "OnnxExporter.export_program"): _read_transformers,
}


class Wrappers(importlib.abc.MetaPathFinder):
    """Replaces functions of other modules, each as soon as its module has been imported."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[tuple[str, Callable[[Any], Any]]]] = {}
        sys.meta_path.insert(0, self)

    def add(self, module: str, name: str, wrap: Callable[[Any], Any]) -> None:
        self._waiting.setdefault(module, []).append((name, wrap))
        if module in sys.modules:
            self._replace(sys.modules[module])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_replace(module: ModuleType) -> None:
                execute(module)
                self._replace(module)

            spec.loader.exec_module = execute_and_replace  # type: ignore[method-assign]
        return spec

    def _replace(self, module: ModuleType) -> None:
        for name, wrap in self._waiting.pop(module.__name__, ()):
            holder, _, last = name.rpartition(".")
            owner = getattr(module, holder, None) if holder else module
            if hasattr(owner, last):
                setattr(owner, last, wrap(getattr(owner, last)))
