"""The dynamo exporter, given only names through `dynamic_axes=`, as most users call it."""

from __future__ import annotations

import inspect
from typing import Any

from everyshape.worker.exporters import dynamo
from everyshape.worker.model import Adapter, Model


class Service(dynamo.Service):
    def open(self, **arguments: Any) -> dict[str, Any]:  # type: ignore[override]
        opened = super().open(**arguments)
        if isinstance(self.module, Adapter):
            self.module = _with_named_inputs(self.model)
        return opened

    def declare_dims(self) -> dict[str, Any]:
        return {"dynamic_axes": self.dynamic_axes()}

    def describe_arguments(self) -> str:
        return f"dynamic_axes={self.dynamic_axes()!r}, dynamo=True"


def _with_named_inputs(model: Model) -> Adapter:
    """torch cannot fit `dynamic_axes` to `forward(*inputs)`, and the adapter's signature is not the model's fault."""

    class NamedAdapter(Adapter):
        def forward(self, *inputs: Any) -> tuple[Any, ...]:
            return super().forward(*inputs)

    parameters = [
        inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in ["self", *model.names]
    ]
    NamedAdapter.forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return NamedAdapter(model)
