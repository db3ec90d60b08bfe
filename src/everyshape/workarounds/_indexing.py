"""Building blocks that export as Range, Gather and Reshape, which take sizes as data."""

from __future__ import annotations

from collections.abc import Callable

import torch

from ._arguments import Size


def positions(count: Size, like: torch.Tensor) -> torch.Tensor:
    return torch.arange(count, dtype=torch.int64, device=like.device)


def filled(like: torch.Tensor, size: Size) -> torch.Tensor:
    """`torch.full_like` for a value that must stay dynamic."""
    values: torch.Tensor = torch.zeros_like(like) + size
    return values


def along(values: torch.Tensor, like: torch.Tensor, axis: int) -> torch.Tensor:
    """A vector, shaped to broadcast along one axis of `like`."""
    return values.reshape([-1] + [1] * (like.dim() - axis - 1))


def at_most(index: torch.Tensor, limit: Size) -> torch.Tensor:
    # onnxruntime has no integer Min or Clip before opset 12.
    excess: torch.Tensor = index - limit
    return index - excess * (excess > 0).long()


def by_rows(
    input: torch.Tensor, axis: int, function: Callable[[torch.Tensor, int], torch.Tensor]
) -> torch.Tensor:
    """`function(input, axis)`, with an innermost axis moved to the front for the while.

    onnxruntime gathers single elements far more slowly than it transposes twice and gathers rows.
    """
    if axis == 0 or axis < input.dim() - 1:
        return function(input, axis)
    return function(input.permute([axis, *range(axis)]), 0).permute([*range(1, axis + 1), 0])


def select(input: torch.Tensor, axis: int, index: torch.Tensor) -> torch.Tensor:
    return by_rows(input, axis, lambda rows, along: rows.index_select(along, index))


def select_grid(input: torch.Tensor, axis: int, index: torch.Tensor) -> torch.Tensor:
    """Replace `axis` by the two axes of `index`."""
    shape = list(input.shape)
    shape[axis : axis + 1] = index.shape
    return input.index_select(axis, index.reshape(-1)).reshape(shape)


def sum_selected(input: torch.Tensor, axis: int, index: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
    """Along `axis`, entry j becomes the sum of the entries `index[i, j]` for which `valid[i, j]` holds."""
    # Unused slots read an added zero. Multiplying by a mask would turn an infinity into NaN.
    shape = list(input.shape)
    shape[axis] = 1
    extended = torch.cat([input.new_zeros(shape), input], axis)
    return select_grid(extended, axis, (index + 1) * valid.long()).sum(axis)
