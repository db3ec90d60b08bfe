"""transformers' own `OnnxExporter`, which is dynamo's with patches before it and after it."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from everyshape.protocol.exporter import SizeGuards
from everyshape.spec.expression import Expression
from everyshape.worker.errors import library_call
from everyshape.worker.exporters import dynamo


def by_keyword(module: torch.nn.Module, values: Sequence[Any]) -> tuple[torch.nn.Module, dict[str, Any]]:
    """Wrap a module to take `x0`, `x1` and so on. That exporter passes keywords, and reads some as its own flags."""

    class ByKeyword(torch.nn.Module):
        """The module, with its inputs as `x0`, `x1` and so on."""

        def __init__(self) -> None:
            super().__init__()
            self.model, self.training = module, False

        def forward(self, **inputs: torch.Tensor) -> Any:
            return self.model(*(inputs[f"x{number}"] for number in range(len(inputs))))

    return ByKeyword(), {f"x{number}": value for number, value in enumerate(values)}


def export_with_transformers(
    module: torch.nn.Module,
    example: Sequence[torch.Tensor],
    path: str,
    input_names: Sequence[str],
    dynamic_shapes: Sequence[Mapping[int, Any]],
    **options: Any,
) -> None:
    from transformers.exporters.exporter_onnx import OnnxConfig, OnnxExporter

    called, inputs = by_keyword(module, example)
    config = OnnxConfig(dynamic=True, dynamic_shapes=dict(zip(inputs, dynamic_shapes)), **options)
    graph, _ = OnnxExporter().export_program(called, inputs, config)
    for value in graph.graph.inputs:
        value.name = dict(zip(inputs, input_names))[value.name]
    OnnxExporter.save_program(graph, path)


class Service(dynamo.Service):
    """`OnnxExporter().export(model, inputs, OnnxConfig(dynamic_shapes=))`, with `Dim.AUTO` as is usual there."""

    _unnamed = "AUTO"

    @classmethod
    def _export_a_linear_layer(cls) -> None:
        with tempfile.TemporaryDirectory() as folder, library_call():
            path, shapes = str(Path(folder, "trial.onnx")), cls.trial_options()["dynamic_shapes"]
            export_with_transformers(torch.nn.Linear(2, 2).eval(), [torch.zeros(3, 2)], path, ["x"], shapes)

    def write(self, path: str, optimize: bool, with_sources: bool) -> SizeGuards:
        leaves, options = (
            self.model.leaves(self.example),
            {"opset_version": self.opset, "optimize": optimize},
        )
        with library_call():
            export_with_transformers(
                self.module, leaves, path, self.model.names, self._dynamic_shapes(), **options
            )
        return SizeGuards()

    def capture(self) -> Callable[..., Any]:
        """Capture under the patches with which that exporter captures for ONNX."""
        from transformers.exporters.exporter_dynamo import DynamoConfig, DynamoExporter
        from transformers.exporters.utils import apply_patches

        called, inputs = by_keyword(self.module, self.model.leaves(self.example))
        with library_call():
            if self._program is None:
                config = DynamoConfig(dynamic=True, dynamic_shapes=dict(zip(inputs, self._dynamic_shapes())))
                with apply_patches("onnx"):
                    self._program, _ = DynamoExporter().export_program(called, inputs, config)
            program = self._program.module()
        return lambda *leaves: program(**dict(zip(inputs, leaves)))

    def describe_arguments(self) -> str:
        return super().describe_arguments().removesuffix(", dynamo=True")

    def _linear(self, axis: Expression) -> None:
        return None

    def _takes_varargs(self) -> bool:
        return False
