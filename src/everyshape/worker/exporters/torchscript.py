"""The TorchScript exporter, which traces the module."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from everyshape.internals.torch import trace
from everyshape.protocol.exporter import SizeGuards
from everyshape.worker.errors import library_call
from everyshape.worker.exporters.base import ExporterService

_CHOICE: dict[str, Any] = (
    {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
)


class Service(ExporterService):
    """`torch.onnx.export(..., dynamic_axes=, dynamo=False)`."""

    _trace: Callable[..., Any] | None = None

    @classmethod
    def trial_options(cls) -> dict[str, Any]:
        return _CHOICE

    def write(self, path: str, optimize: bool, with_sources: bool) -> SizeGuards:
        leaves = self.model.leaves(self.example)
        options = {"input_names": self.model.names, "dynamic_axes": self.dynamic_axes(), **_CHOICE}
        if not optimize:
            options["do_constant_folding"] = False
        if with_sources:
            options["verbose"] = True  # Only then does this exporter put a stack trace on each node.
        with library_call():
            torch.onnx.export(self.module, leaves, path, opset_version=self.opset, **options)
        return SizeGuards()

    def capture(self) -> Callable[..., Any]:
        if self._trace is None:
            leaves = self.model.leaves(self.example)
            # A model may take another path when it is told that it is being exported.
            with mock.patch.object(torch.onnx, "is_in_onnx_export", return_value=True), library_call():
                self._trace = trace(self.module, leaves)
        return self._trace

    def describe_arguments(self) -> str:
        options = {"dynamic_axes": self.dynamic_axes(), **_CHOICE}
        return ", ".join(f"{name}={value!r}" for name, value in options.items())
