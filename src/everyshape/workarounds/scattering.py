"""Sums and means by index, in which an index may repeat."""

from __future__ import annotations

import math

import torch

from ._arguments import Sizes, axis_of, per_axis
from ._indexing import along


def index_add(
    input: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, *, alpha: float = 1
) -> torch.Tensor:
    """torch.index_add."""
    axis = axis_of(input, dim)
    spread = along(index.long(), source, axis).expand_as(source)
    return input.scatter_add(axis, spread, source if alpha == 1 else source * alpha)


def scatter_mean(
    input: torch.Tensor, dim: int, index: torch.Tensor, src: torch.Tensor, *, include_self: bool = True
) -> torch.Tensor:
    """`input.scatter_reduce(dim, index, src, "mean")`."""
    if not input.is_floating_point():
        raise TypeError(f"input must be a floating-point tensor, not {input.dtype}")
    zeros = torch.zeros_like(input)
    counts = zeros.scatter_add(dim, index, torch.ones_like(src))
    if include_self:
        return input.scatter_add(dim, index, src) / (counts + 1)
    return torch.where(counts > 0, zeros.scatter_add(dim, index, src) / counts.clamp(min=1.0), input)


def max_unpool2d(
    input: torch.Tensor,
    indices: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> torch.Tensor:
    """F.max_unpool2d."""
    *leading, height, width = input.shape
    if output_size is None:
        windows = zip(
            (height, width),
            per_axis("kernel_size", kernel_size, 2, 1),
            per_axis("stride", kernel_size if stride is None else stride, 2, 1),
            per_axis("padding", padding, 2, 0),
        )
        output_size = [(length - 1) * step + taps - 2 * pad for length, taps, step, pad in windows]
    sizes, flat = list(output_size)[-2:], [*leading, height * width]
    output = input.new_zeros([*leading, math.prod(sizes)])
    return output.scatter(len(leading), indices.reshape(flat), input.reshape(flat)).reshape(*leading, *sizes)


def embedding_bag(
    input: torch.Tensor,
    weight: torch.Tensor,
    *,
    mode: str = "mean",
    per_sample_weights: torch.Tensor | None = None,
    padding_idx: int | None = None,
) -> torch.Tensor:
    """F.embedding_bag with one bag in each row of `input`."""
    if input.dim() != 2 or mode not in ("sum", "mean"):
        raise ValueError("input must have 2 dims, and mode must be 'sum' or 'mean'")
    rows = torch.nn.functional.embedding(input, weight)
    counted = (input >= 0 if padding_idx is None else input != padding_idx % len(weight)).unsqueeze(2)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.unsqueeze(2)
    sums = torch.where(counted, rows, torch.zeros_like(rows)).sum(1)
    return sums if mode == "sum" else sums / counted.to(sums.dtype).sum(1).clamp(min=1.0)
