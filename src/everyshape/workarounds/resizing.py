"""Nearest-neighbour resizing that picks the same pixels as torch. ONNX's Resize rounds in another order."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from ._arguments import Size, Sizes, check_size, known, per_axis, repeated
from ._indexing import at_most, positions

# A scale such as 1.5 or 0.125 is a ratio of integers this small, so its products with sizes are exact.
_SMALL_RATIO = 4096


def interpolate_nearest(
    input: torch.Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    *,
    recompute_scale_factor: bool | None = None,
) -> torch.Tensor:
    """F.interpolate with `mode="nearest"`."""
    spatial = input.dim() - 2
    if not 1 <= spatial <= 3:
        raise ValueError(f"input must have 3 to 5 dims, not {input.dim()}")
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    lengths = list(input.shape[2:])
    for length in lengths:
        check_size("each spatial size of the input", length, 1)
    scales: list[float | None] = [None] * spatial
    if scale_factor is not None:
        given = repeated("scale_factor", scale_factor, spatial)
        size = [_scaled(length, scale) for length, scale in zip(lengths, given)]
        if not recompute_scale_factor:
            scales = given
    elif recompute_scale_factor:
        raise ValueError("recompute_scale_factor needs a scale_factor, not a size")
    sizes = per_axis("the output size", size, spatial, 1)
    # The innermost axis is the slow one to gather, so it goes before the others have grown.
    for axis in reversed(range(spatial)):
        input = input.index_select(axis + 2, _sources(input, lengths[axis], sizes[axis], scales[axis]))
    return input


def _scaled(length: Size, scale: float) -> Size:
    """floor(length * scale) in float64, as in torch. The exporters would multiply in float32."""
    if not isinstance(scale, (int, float)):
        raise TypeError("scale_factor must be a constant number: pass size= for one that depends on shapes")
    if not 0 < scale < math.inf:
        raise ValueError(f"scale_factor must be positive and finite, not {scale}")
    if known(length):
        return math.floor(length * scale)
    numerator, denominator = scale.as_integer_ratio()
    if max(numerator, denominator) <= _SMALL_RATIO:
        return length * numerator // denominator
    # One-element vectors: the TorchScript exporter demotes arithmetic on scalars to float32.
    exact_length = (torch.zeros(1, dtype=torch.int64) + length).double()
    scaled = (exact_length * torch.tensor([scale], dtype=torch.float64)).long()[0]
    if isinstance(length, torch.Tensor):
        return scaled
    size = scaled.item()
    torch._check(size >= 1)
    return size


def _sources(input: torch.Tensor, length: Size, size: Size, scale: float | None) -> torch.Tensor:
    target = positions(size, input)
    lengths, sizes = torch.zeros_like(target) + length, torch.zeros_like(target) + size
    if scale is None:
        step = lengths.float() / sizes.float()
    else:
        step = torch.tensor(1 / scale, dtype=torch.float32, device=input.device)
    return at_most((target.float() * step).long(), length - 1)
