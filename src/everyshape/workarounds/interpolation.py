"""Resizing and sampling grids, with torch's own sizes and coordinates. ONNX's Resize rounds in another order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ._helpers import (
    Size,
    Sizes,
    along,
    at_most,
    by_rows,
    check_size,
    filled,
    known,
    per_axis,
    positions,
    repeated,
    select,
)

_SPATIAL_DIMS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}
# The parameter of the cubic kernel, for which torch has another value where it antialiases.
_SHARPNESS, _ANTIALIASED_SHARPNESS = -0.75, -0.5

# A scale such as 1.5 or 0.125 is a ratio of integers this small, so its products with sizes are exact.
_SMALL_RATIO = 4096
# At these scales nothing rounds, so ONNX's own Resize, which is far faster, picks the same pixels.
_EXACT_SCALES = (1, 2, 4, 8, 16, 32)
# torch's CPU kernel for 2-D outputs up to this height plus width has rules of its own.
_SMALL_IMAGE = 128


def interpolate(
    input: torch.Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> torch.Tensor:
    """F.interpolate in any mode but `area`. Outside `nearest`, a scale may come from a size."""
    if mode == "nearest":
        return interpolate_nearest(input, size, scale_factor, recompute_scale_factor=recompute_scale_factor)
    spatial = input.dim() - 2
    if mode != "nearest-exact" and _SPATIAL_DIMS.get(mode) != spatial:
        raise ValueError(f"mode {mode!r} is not supported for an input of {input.dim()} dims")
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    if not input.is_floating_point():
        raise TypeError(f"input must be a floating-point tensor, not {input.dtype}")
    scales = repeated("scale_factor", scale_factor, spatial)
    if size is None:
        size = [_scaled(length, scale) for length, scale in zip(input.shape[2:], scales)]
    resize: Callable[..., torch.Tensor]
    if antialias:
        resize = partial(_antialiased, is_cubic=mode == "bicubic")
    else:
        kernel = {"bicubic": _cubic, "nearest-exact": _nearest_exact}.get(mode, _linear)
        resize = partial(kernel, align_corners=bool(align_corners))
    for axis, (count, scale) in enumerate(zip(per_axis("size", size, spatial, 1), scales), 2):
        scale = None if recompute_scale_factor else scale
        step = _step(positions(count, input), input.shape[axis], count, scale, bool(align_corners))
        input = by_rows(input, axis, partial(resize, step=step))
    return input


def _scaled(length: Size, scale: Any) -> Size:
    if isinstance(scale, (int, float)):
        return scaled_size(length, scale)
    product = length * scale
    return product.floor().long() if isinstance(product, torch.Tensor) else math.floor(product)


def _step(target: torch.Tensor, length: Size, count: Size, scale: Any, align_corners: bool) -> torch.Tensor:
    """For each output position, the distance between two of them in input positions."""
    if align_corners:
        return filled(target, length - 1).float() / filled(target, count - 1).float().clamp(min=1.0)
    if scale is None:
        return filled(target, length).float() / filled(target, count).float()
    return filled(target.float(), 1 / scale).float()


def _coordinates(step: torch.Tensor, align_corners: bool) -> torch.Tensor:
    target = positions(step.shape[0], step).float()
    return step * target if align_corners else step * (target + 0.5) - 0.5


def _nearest_exact(input: torch.Tensor, axis: int, step: torch.Tensor, align_corners: bool) -> torch.Tensor:
    source = (_coordinates(step, align_corners).clamp(min=0.0) + 0.5).long()
    return input.index_select(axis, at_most(source, input.shape[axis] - 1))


def _linear(input: torch.Tensor, axis: int, step: torch.Tensor, align_corners: bool) -> torch.Tensor:
    target, last = positions(step.shape[0], input), input.shape[axis] - 1
    # torch copies an axis that keeps its size, whatever the scale.
    keeps_size = filled(target, step.shape[0] - 1) == filled(target, last)
    source = torch.where(keeps_size, target.float(), _coordinates(step, align_corners).clamp(min=0.0))
    before = at_most(source.long(), last)
    share = along((source - before.float()).to(input.dtype), input, axis)
    after = at_most(before + 1, last)
    return input.index_select(axis, before) * (1 - share) + input.index_select(axis, after) * share


def _cubic(input: torch.Tensor, axis: int, step: torch.Tensor, align_corners: bool) -> torch.Tensor:
    source = _coordinates(step, align_corners)
    before = source.floor()

    def tap(offset: int) -> torch.Tensor:
        index = at_most((before + offset).clamp(min=0.0).long(), input.shape[axis] - 1)
        weight = _cubic_kernel((source - before - offset).abs(), _SHARPNESS)
        return input.index_select(axis, index) * along(weight.to(input.dtype), input, axis)

    return tap(-1) + tap(0) + tap(1) + tap(2)


def _antialiased(input: torch.Tensor, axis: int, step: torch.Tensor, is_cubic: bool) -> torch.Tensor:
    centres = step * (positions(step.shape[0], input).float() + 0.5)
    sources = positions(input.shape[axis], input).float().unsqueeze(1)
    distance = ((sources - centres + 0.5) / step.clamp(min=1.0)).abs()
    weights = _cubic_kernel(distance, _ANTIALIASED_SHARPNESS) if is_cubic else (1 - distance).clamp(min=0.0)
    weights = (weights / weights.sum(0, keepdim=True)).to(input.dtype)
    return (input.transpose(axis, input.dim() - 1) @ weights).transpose(axis, input.dim() - 1)


def _cubic_kernel(distance: torch.Tensor, a: float) -> torch.Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return torch.where(distance < 1, near, far * (distance < 2).float())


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
    """torch's kernel for small images ignores the scale on an axis whose size stays the same or doubles."""
    target, sizes = positions(size, index), filled(index, size)
    small = filled(index, extent) < _SMALL_IMAGE + 1
    index = torch.where(small & (sizes == length), target, index)
    return torch.where(small & (sizes == 2 * length), target // 2, index)


def linspace(
    start: Any, end: Any, steps: Size, *, dtype: torch.dtype | None = None, device: Any = None
) -> torch.Tensor:
    """torch.linspace. `steps` may come from a size, and may be 1."""
    check_size("steps", steps, 0)
    index = torch.arange(steps, dtype=torch.int64, device=device)
    kind = torch.float64 if dtype == torch.float64 else torch.float32
    last = filled(index, steps - 1)
    step = filled(index.to(kind), end - start) / torch.where(last > 0, last, filled(index, 1)).to(kind)
    # As in torch, the second half is counted from the end.
    is_early = (index < filled(index, steps // 2)) | (index == 0)
    values = torch.where(is_early, start + step * index.to(kind), end - step * (last - index).to(kind))
    return values.to(dtype or torch.get_default_dtype())


def affine_grid(theta: torch.Tensor, size: Sequence[Size], align_corners: bool | None = None) -> torch.Tensor:
    """F.affine_grid."""
    lengths = list(size)[2:]
    if len(lengths) not in (2, 3):
        raise ValueError(f"size must have 4 or 5 entries, not {len(lengths) + 2}")
    units = [1] * len(lengths)
    columns = [column.reshape(-1, *units, len(lengths)) for column in theta.unbind(2)]
    grid = columns[-1]
    for axis, length in enumerate(lengths):
        steps = linspace(-1, 1, length, dtype=theta.dtype, device=theta.device)
        count = filled(steps, length)
        steps = steps * (count > 1).to(steps.dtype) if align_corners else steps * (count - 1) / count
        grid = grid + steps.reshape(-1, *units[axis:]) * columns[len(lengths) - 1 - axis]
    return grid
