"""torch.roll by any amount, along an axis of any length."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ._arguments import Sizes, as_list, axis_of, check_size
from ._indexing import filled, positions, select
from .sizes import remainder


def roll(input: torch.Tensor, shifts: Sizes, dims: int | Sequence[int] | None = None) -> torch.Tensor:
    """torch.roll. A shift may come from a size and may exceed the axis, and the axis may be empty."""
    amounts = as_list(shifts)
    axes = [] if dims is None else [axis_of(input, dim) for dim in as_list(dims)]
    if len(amounts) != max(len(axes), 1):
        raise ValueError(f"{len(amounts)} shift(s) for {len(axes)} dim(s): give one shift for each dim")
    if not axes:
        return roll(input.reshape(-1), amounts, 0).reshape(input.shape)
    for amount, axis in zip(amounts, axes):
        check_size("a shift", amount)
        index = positions(input.shape[axis], input)
        # One divisor for each entry, so that an empty axis has no zero to divide by.
        lengths = filled(index, input.shape[axis])
        input = select(input, axis, remainder(index - amount, lengths))
    return input
