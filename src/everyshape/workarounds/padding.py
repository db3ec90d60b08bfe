"""Padding up to a multiple, with no branch on whether any is needed."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ._arguments import Size, Sizes, distinct_axes, known, per_axis
from ._indexing import at_most, positions, select
from .sizes import remainder

_MODES = ("constant", "reflect", "replicate", "circular")


def pad_to_multiple(
    input: torch.Tensor,
    multiple: Sizes,
    dims: int | Sequence[int] = -1,
    mode: str = "constant",
    value: float = 0,
) -> torch.Tensor:
    """Pad the end of each of `dims` until its size divides by `multiple`. `mode` and `value` are F.pad's."""
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
    if mode != "constant" and value != 0:
        raise ValueError(f"mode {mode!r} takes no value")
    axes = distinct_axes(input, dims)
    amounts = {
        axis: remainder(-input.shape[axis], step)
        for axis, step in zip(axes, per_axis("multiple", multiple, len(axes), 1))
    }
    if mode == "constant":
        pads = [side for axis in reversed(range(input.dim())) for side in (0, amounts.get(axis, 0))]
        # Without a value the Pad node has an empty input name, which onnx-tf cannot look up.
        return torch.nn.functional.pad(input, pads, value=value)
    for axis, amount in amounts.items():
        input = _extend(input, axis, amount, mode)
    return input


def _extend(input: torch.Tensor, axis: int, amount: Size, mode: str) -> torch.Tensor:
    length = input.shape[axis]
    index = positions(length + amount, input)
    if mode == "circular":
        return select(input, axis, remainder(index, length))
    edge = at_most(index, length - 1)
    if mode == "replicate":
        return select(input, axis, edge)
    if known(length, amount) and amount >= max(length, 1):
        raise ValueError(f"cannot reflect {amount} entries of dim {axis}, which has only {length}")
    return select(input, axis, 2 * edge - index)
