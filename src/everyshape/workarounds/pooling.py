"""Adaptive pooling of an input whose size is dynamic, one axis at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch

from ._helpers import (
    Size,
    Sizes,
    along,
    at_most,
    by_rows,
    check_size,
    has_batch,
    known,
    positions,
    repeated,
    select_grid,
    sum_selected,
)
from .sizes import floor_divide


def adaptive_avg_pool1d(input: torch.Tensor, output_size: Sizes) -> torch.Tensor:
    """F.adaptive_avg_pool1d."""
    return _average(input, output_size, 1)


def adaptive_avg_pool2d(input: torch.Tensor, output_size: Sizes) -> torch.Tensor:
    """F.adaptive_avg_pool2d."""
    return _average(input, output_size, 2)


def adaptive_avg_pool3d(input: torch.Tensor, output_size: Sizes) -> torch.Tensor:
    """F.adaptive_avg_pool3d."""
    return _average(input, output_size, 3)


def adaptive_max_pool1d(
    input: torch.Tensor, output_size: Sizes, return_indices: bool = False
) -> torch.Tensor:
    """F.adaptive_max_pool1d, without the indices."""
    return _maximum(input, output_size, 1, return_indices)


def adaptive_max_pool2d(
    input: torch.Tensor, output_size: Sizes, return_indices: bool = False
) -> torch.Tensor:
    """F.adaptive_max_pool2d, without the indices."""
    return _maximum(input, output_size, 2, return_indices)


def adaptive_max_pool3d(
    input: torch.Tensor, output_size: Sizes, return_indices: bool = False
) -> torch.Tensor:
    """F.adaptive_max_pool3d, without the indices."""
    return _maximum(input, output_size, 3, return_indices)


def _average(input: torch.Tensor, output_size: Sizes, spatial: int) -> torch.Tensor:
    if input.dtype in (torch.float16, torch.bfloat16):
        # The sum of a bin can overflow 16 bits where its mean does not.
        return _pool(input.float(), output_size, spatial, _average_axis).to(input.dtype)
    return _pool(input, output_size, spatial, _average_axis)


def _maximum(input: torch.Tensor, output_size: Sizes, spatial: int, return_indices: bool) -> torch.Tensor:
    if return_indices:
        raise ValueError("return_indices=True is not supported")
    return _pool(input, output_size, spatial, _maximum_axis)


def _pool(
    input: torch.Tensor,
    output_size: Sizes,
    spatial: int,
    pool_axis: Callable[..., torch.Tensor],
) -> torch.Tensor:
    first = 2 if has_batch(input, spatial) else 1
    if not input.is_floating_point():
        raise TypeError(f"input must be a floating-point tensor, not {input.dtype}")
    # Outer axes first: they gather whole rows, and leave little for the slow innermost axis.
    for axis, bins in enumerate(repeated("output_size", output_size, spatial), first):
        check_size(f"the size of dim {axis}", input.shape[axis], 1)
        if bins is not None:
            check_size("output_size", bins, 1)
            input = by_rows(input, axis, partial(pool_axis, bins=bins))
    return input


def _bins(input: torch.Tensor, axis: int, bins: Size) -> tuple[torch.Tensor, torch.Tensor]:
    """A column of positions from the start of each bin, as long as the widest can be, and each bin's end."""
    length = input.shape[axis]
    edges = positions(bins, input) * length
    starts, ends = edges // bins, (edges + (length + bins - 1)) // bins
    widest = floor_divide(length - 2, bins) + 2
    return positions(widest, input).unsqueeze(1) + starts, ends


def _average_axis(input: torch.Tensor, axis: int, bins: Size) -> torch.Tensor:
    if known(bins) and bins == 1:
        return input.mean(axis, keepdim=True)
    index, ends = _bins(input, axis, bins)
    counts = along(ends - index[0], input, axis)
    return sum_selected(input, axis, index, index < ends) / counts.to(input.dtype)


def _maximum_axis(input: torch.Tensor, axis: int, bins: Size) -> torch.Tensor:
    if known(bins) and bins == 1:
        return input.max(axis, keepdim=True)[0]
    index, ends = _bins(input, axis, bins)
    return select_grid(input, axis, at_most(index, ends - 1)).max(axis)[0]
