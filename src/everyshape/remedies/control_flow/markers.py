"""Nodes that mark where a branch or a loop begins and ends in a trace. `folding` takes them out again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from onnx.helper import np_dtype_to_tensor_dtype

from everyshape.internals.torch import untraced

DOMAIN = "everyshape"
# A test, the values of one side, and those of the other. It gives those of the side that is taken.
MERGE = "Merge"
# A count of turns and the values at first. It gives the turn's number, and the values at its start.
TURN = "Turn"
# That number, whether to begin, whether to go on, the values at a turn's end, and what it appends to lists.
LAST_TURN = "LastTurn"
# The first item that a loop has appended stands for them all, and each other one for nothing.
ALL_ITEMS, NO_ITEM = "AllItems", "NoItem"


@dataclass
class _Marker:
    """`results` are what it gives during the trace. Each has the static sizes that its `alike` operands share."""

    operator: str
    results: Sequence[torch.Tensor]
    alike: Sequence[Sequence[int]]
    attributes: dict[str, int]

    def __post_init__(self) -> None:
        with untraced():
            self.arrays = [result.detach().numpy().copy() for result in self.results]


class _Marking(torch.autograd.Function):
    """Hides all but the marker from the tracer."""

    @staticmethod
    def forward(context: Any, marker: _Marker, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # The tracer follows this function too, and takes no tensor of its own in it but the operands.
        return tuple(torch.from_numpy(result.copy()) for result in marker.arrays)

    @staticmethod
    def symbolic(graph: Any, marker: _Marker, *operands: Any) -> Any:
        attributes = {f"{name}_i": value for name, value in marker.attributes.items()}
        types = [np_dtype_to_tensor_dtype(each.dtype) for each in marker.arrays]
        made = graph.op(
            f"{DOMAIN}::{marker.operator}",
            *operands,
            outputs=len(marker.results),
            types_i=types,
            **attributes,
        )
        outputs = made if isinstance(made, (tuple, list)) else [made]
        for output, result, alike in zip(outputs, marker.results, marker.alike):
            known = [operands[index].type().varyingSizes() for index in alike]
            is_known = known and all(sizes is not None and len(sizes) == result.dim() for sizes in known)
            sizes: list[Any] = (
                [own[0] if len(set(own)) == 1 else None for own in zip(*known)]
                if is_known
                else [None] * result.dim()
            )
            output.setType(torch.TensorType.get().with_dtype(result.dtype).with_sizes(sizes))
        return made


def mark(
    operator: str,
    operands: Sequence[torch.Tensor],
    results: Sequence[torch.Tensor],
    alike: Sequence[Sequence[int]] = (),
    **attributes: int,
) -> list[torch.Tensor]:
    marker = _Marker(operator, results, alike or [()] * len(results), attributes)
    return list(_Marking.apply(marker, *operands))  # type: ignore[no-untyped-call]
