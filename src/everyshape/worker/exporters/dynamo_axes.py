"""The dynamo exporter, given only names through `dynamic_axes=`, as most users call it."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from everyshape.spec.trees import argument_names
from everyshape.worker.exporters import dynamo
from everyshape.worker.model import Adapter, BuiltModel


class Service(dynamo.Service):
    """`torch.onnx.export(..., dynamic_axes=, dynamo=True)`."""

    def exportable(self, plain: bool) -> torch.nn.Module:
        module = super().exportable(plain)
        return _with_named_inputs(self.model) if isinstance(module, Adapter) else module

    def declare_dims(self) -> dict[str, Any]:
        return {"dynamic_axes": self.dynamic_axes()}

    def describe_arguments(self) -> str:
        return f"dynamic_axes={self.dynamic_axes()!r}, dynamo=True"


def _with_named_inputs(model: BuiltModel) -> Adapter:
    """An adapter with a parameter for each input, since torch cannot fit `dynamic_axes` to `forward(*inputs)`."""

    class NamedAdapter(Adapter):
        """A class of its own, whose `forward` may be given another signature."""

        def forward(self, *inputs: Any) -> tuple[Any, ...]:
            return super().forward(*inputs)

    parameters = [
        inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        for n in ["self", *argument_names(model.names)]
    ]
    NamedAdapter.forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return NamedAdapter(model)
