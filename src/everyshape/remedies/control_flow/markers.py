"""Nodes that mark branches, loops and their lists in an exported graph. `folding` takes them out again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from everyshape.internals.torch import known_size, onnx_type_of, require, untraced
from everyshape.remedies.rewrites.table import is_tracing

DOMAIN = "everyshape"
# A test, the values of one side, and those of the other. It gives those of the side that is taken.
MERGE = "Merge"
# A count of turns and the values at first. It gives the turn's number, and the values at its start.
TURN = "Turn"
# That number, whether to begin, whether to go on, and the values at a turn's end. It gives those after the last.
LAST_TURN = "LastTurn"
# An exporter sees a list as a tensor without meaning, which these make, add to, and read.
EMPTY, APPEND, JOIN, LENGTH, AT = "Empty", "Append", "Join", "Length", "At"
# The tracer fails on a node of several outputs that nothing reads. So there, each output is a node of its own.
RESULT = "Result"

Tensors = Sequence[torch.Tensor]


def mark(
    operator: str, operands: Tensors, results: Tensors, alike: Sequence[Tensors] = (), **numbers: int
) -> list[torch.Tensor]:
    """Tensors with the dtype and rank of the `results`, and under the tracer their values.

    The exporter is told only those sizes of each, which the tensors that are `alike` it share.
    """
    attributes: dict[str, Any] = {**numbers, "types": [onnx_type_of(result.dtype) for result in results]}
    alike = alike or [()] * len(results)
    if not is_tracing():
        made = torch.onnx.ops.symbolic_multi_out(
            f"{DOMAIN}::{operator}",
            operands,
            attributes,
            dtypes=[result.dtype for result in results],
            shapes=[[1] * result.dim() for result in results],
            version=1,
        )
        return [*map(_sized, made, alike)]
    marker, given = _traced(operator, operands, None, attributes), set(map(id, operands))
    # Any other tensor may have been made unseen by the tracer, which then takes its sizes for constants.
    alike = [own if given.issuperset(map(id, own)) else () for own in alike]
    return [_traced(RESULT, [marker, *alike[n]], result, {"index": n}) for n, result in enumerate(results)]


def _sized(tensor: torch.Tensor, alike: Tensors) -> torch.Tensor:
    """For dynamo: the same tensor, with each size that is not shared read from it when the graph runs."""
    if not tensor.dim():
        return tensor
    shape = torch.onnx.ops.symbolic("Shape", [tensor], dtype=torch.int64, shape=[tensor.dim()])
    sizes = []
    for axis in range(tensor.dim()):
        size = known_size([each.shape[axis] for each in alike if each.dim() == tensor.dim()])
        if size is None:
            require((size := shape[axis].item()) >= 0)
        sizes.append(size)
    return torch.onnx.ops.symbolic("Identity", [tensor], dtype=tensor.dtype, shape=sizes)


def _traced(operator: str, operands: Tensors, result: torch.Tensor | None, attributes: dict[str, Any]) -> Any:
    with untraced():
        value = torch.zeros(()) if result is None else result.detach()
        node = _Node(operator, attributes, value.numpy().copy(), value.dtype)
    return _Tracing.apply(node, *operands)  # type: ignore[no-untyped-call]


@dataclass(repr=False)
class _Node:
    """A marker under the tracer, with the `value` that it has for the example."""

    operator: str
    attributes: dict[str, Any]
    value: Any
    dtype: torch.dtype


class _Tracing(torch.autograd.Function):
    """Hides all but the marker from the tracer."""

    @staticmethod
    def forward(context: Any, node: _Node, *operands: torch.Tensor) -> torch.Tensor:
        # The tracer follows this function too, and takes no tensor of its own in it but the operands.
        return torch.from_numpy(node.value)

    @staticmethod
    def symbolic(graph: Any, node: _Node, *operands: Any) -> Any:
        read, alike = (operands[:1], operands[1:]) if node.operator == RESULT else (operands, ())
        made = graph.op(
            f"{DOMAIN}::{node.operator}", *read, **{f"{n}_i": v for n, v in node.attributes.items()}
        )
        known = [each.type().varyingSizes() for each in alike]
        sizes: list[Any] = [None] * node.value.ndim
        if known and all(own is not None and len(own) == len(sizes) for own in known):
            sizes = [axis[0] if len(set(axis)) == 1 else None for axis in zip(*known)]
        return made.setType(torch.TensorType.get().with_dtype(node.dtype).with_sizes(sizes))
