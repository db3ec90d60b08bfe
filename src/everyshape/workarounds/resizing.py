"""Nearest-neighbour resizing that picks the same pixels as torch. ONNX's Resize rounds in another order."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from ._arguments import Size, Sizes, check_size, known, per_axis, repeated
from ._indexing import at_most, filled, positions, select

# A scale such as 1.5 or 0.125 is a ratio of integers this small, so its products with sizes are exact.
_SMALL_RATIO = 4096
# At these nothing rounds, so ONNX's own Resize, which is far faster, picks the same pixels.
_EXACT_SCALES = (1, 2, 4, 8, 16, 32)
# torch's CPU kernel for 2-D outputs up to this height plus width has rules of its own.
_SMALL_IMAGE = 128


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
        if all(type(scale) in (int, float) and scale in _EXACT_SCALES for scale in given):
            return torch.nn.functional.interpolate(input, scale_factor=[float(scale) for scale in given])
        size = [scaled_size(length, scale) for length, scale in zip(lengths, given)]
        if not recompute_scale_factor:
            scales = given
    elif recompute_scale_factor:
        raise ValueError("recompute_scale_factor needs a scale_factor, not a size")
    sizes = per_axis("the output size", size, spatial, 1)
    # The innermost axis is the slow one to gather, so it goes before the others have grown.
    for axis in reversed(range(spatial)):
        length, scale = lengths[axis], scales[axis]
        index = _sources(positions(sizes[axis], input), length, sizes[axis], scale)
        if spatial == 2 and scale is not None and 1 < scale < 3 and scale != 2:
            index = _as_for_small_images(index, length, sizes[axis], sizes[0] + sizes[1])
        input = select(input, axis + 2, index)
    return input


def scaled_size(length: Size, scale: float) -> Size:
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
    torch._check(size >= 1)  # type: ignore[no-untyped-call]
    return size


def _sources(target: torch.Tensor, length: Size, size: Size, scale: float | None) -> torch.Tensor:
    if scale is None:
        step = filled(target, length).float() / filled(target, size).float()
    else:
        step = torch.tensor(1 / scale, dtype=torch.float32, device=target.device)
    return at_most((target.float() * step).long(), length - 1)


def _as_for_small_images(index: torch.Tensor, length: Size, size: Size, extent: Size) -> torch.Tensor:
    """That kernel ignores the scale on an axis whose size stays the same or doubles."""
    target, sizes = positions(size, index), filled(index, size)
    small = filled(index, extent) < _SMALL_IMAGE + 1
    index = torch.where(small & (sizes == length), target, index)
    return torch.where(small & (sizes == 2 * length), target // 2, index)
