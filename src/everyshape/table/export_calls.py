"""The export call behind an architecture's verdict, as a reader would write it."""

from collections.abc import Iterator
from typing import NamedTuple

from everyshape.results.result import Target
from everyshape.spec.signature import Signature
from everyshape.table.case_summary import CaseSummary

_CALLS = {
    "torchscript": """import torch


def export(module, example):
    axes = {axes}
    torch.onnx.export(
        module, example, "model.onnx", dynamo=False, opset_version={opset},
        input_names=list(axes), dynamic_axes=axes,
    )""",
    "dynamo": """import torch


def export(module, example):
    axes = {axes}
    torch.onnx.export(
        module, example, "model.onnx", dynamo=True, opset_version={opset},
        input_names=list(axes), dynamic_shapes=list(axes.values()),
    )""",
    "transformers": """import torch
from transformers.exporters.exporter_onnx import OnnxConfig, OnnxExporter


def export(module, example):
    axes = {axes}
    shapes = {{name: dict.fromkeys(own, torch.export.Dim.AUTO) for name, own in axes.items()}}
    config = OnnxConfig(dynamic=True, dynamic_shapes=shapes, opset_version={opset})
    graph, _ = OnnxExporter().export_program(module, dict(zip(axes, example)), config)
    OnnxExporter.save_program(graph, "model.onnx")""",
}


class ShownExport(NamedTuple):
    """The `code` that exports one `part` of a model on a `target`, and the shapes of its `example`."""

    target: Target
    part: str
    example: list[str]
    code: str


def export_calls(case: CaseSummary) -> Iterator[ShownExport]:
    """`module` takes the part's tensors by position and returns tensors, so a cache needs a wrapper."""
    spec = case.architecture
    signatures = {part: spec.subject(case.id, part).case.signature for part in spec.parts} if spec else {}
    for target in (target for target in case.original if target.exporter in _CALLS):
        for part, signature in signatures.items():
            code = _CALLS[str(target.exporter)].format(axes=_axes(signature), opset=target.opset)
            example = [f"{name}={size}" for name, size in signature.example.items()]
            yield ShownExport(target, part, example, code)


def _axes(signature: Signature) -> str:
    dynamic = set(signature.domain.dynamic)
    lines = (
        f"        {name!r}: { {n: axis.text for n, axis in enumerate(tensor.shape) if axis.names & dynamic} },\n"
        for name, tensor in signature.inputs.items()
    )
    return f"{{\n{''.join(lines)}    }}"
