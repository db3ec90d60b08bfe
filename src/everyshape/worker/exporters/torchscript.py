"""The TorchScript exporter, which traces the module."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch.jit._trace import trace  # torch 2.16 no longer has it in torch.jit.

from everyshape.worker import eager  # noqa: F401  Eager workers fork from this parent too.
from everyshape.worker.errors import library_call
from everyshape.worker.exporters.base import Exporter, export_once

_CHOICE: dict[str, Any] = (
    {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
)


def warm_up() -> None:
    export_once(**_CHOICE)


class Service(Exporter):
    _trace: Callable[..., Any] | None = None

    def write(self, path: str, optimize: bool, **extra: Any) -> dict[str, Any]:
        arguments = self.model.arguments(self.example)
        options = {"input_names": self.model.names, "dynamic_axes": self.dynamic_axes(), **_CHOICE, **extra}
        if not optimize:
            options["do_constant_folding"] = False
        with library_call():
            torch.onnx.export(self.module, arguments, path, opset_version=self.opset, **options)
        return {}

    def export_with_sources(self, path: str) -> None:
        """The same graph with a stack trace on each node, which this exporter writes only when verbose."""
        self.write(path, optimize=True, verbose=True)

    def capture(self) -> Callable[..., Any]:
        if self._trace is None:
            arguments = self.model.arguments(self.example)
            # A model may take another path when it is told that it is being exported.
            with mock.patch.object(torch.onnx, "is_in_onnx_export", return_value=True), library_call():
                self._trace = trace(self.module, arguments, check_trace=False, strict=False)  # type: ignore[no-untyped-call]
        return self._trace

    def describe_arguments(self) -> str:
        return f"dynamic_axes={self.dynamic_axes()!r}" + (", dynamo=False" if _CHOICE else "")
