"""Linear and cubic resizing, one axis at a time, with torch's own sizes and coordinates."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ._arguments import Size, Sizes, per_axis, repeated
from ._indexing import along, at_most, by_rows, filled, positions
from .resizing import interpolate_nearest, scaled_size

_SPATIAL_DIMS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}
# The parameter of the cubic kernel, which torch chooses otherwise where it antialiases.
_SHARPNESS, _ANTIALIASED_SHARPNESS = -0.75, -0.5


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
    resize: Callable[..., torch.Tensor] = (
        _antialiased if antialias else {"bicubic": _cubic, "nearest-exact": _nearest_exact}.get(mode, _linear)
    )
    options = {"is_cubic": mode == "bicubic"} if antialias else {"align_corners": bool(align_corners)}
    for axis, (count, scale) in enumerate(zip(per_axis("size", size, spatial, 1), scales), 2):
        scale = None if recompute_scale_factor else scale
        step = _step(positions(count, input), input.shape[axis], count, scale, bool(align_corners))
        input = by_rows(input, axis, partial(resize, step=step, **options))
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
