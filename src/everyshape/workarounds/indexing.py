"""Functions that move, pick or add up elements by index: padding, rolling, squeezing, scattering and ranking."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from ._helpers import (
    Size,
    Sizes,
    along,
    as_list,
    at_most,
    axis_of,
    check_size,
    distinct_axes,
    filled,
    known,
    per_axis,
    positions,
    select,
)
from .sizes import remainder

# Splits a quantile into its first eight bits and the rest.
_COARSE_STEPS = 256
_PAD_MODES = ("constant", "reflect", "replicate", "circular")


def pad_to_multiple(
    input: torch.Tensor,
    multiple: Sizes,
    dims: int | Sequence[int] = -1,
    mode: str = "constant",
    value: float = 0,
) -> torch.Tensor:
    """Pad the end of each of `dims` until its size divides by `multiple`. `mode` and `value` are F.pad's."""
    if mode not in _PAD_MODES:
        raise ValueError(f"mode must be one of {', '.join(_PAD_MODES)}, not {mode!r}")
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


def squeeze(input: torch.Tensor, dim: int | Sequence[int] | None = None) -> torch.Tensor:
    """torch.squeeze for named dims of size 1. Any other size is an error, in the exported graph too."""
    if dim is None:
        raise ValueError("name the dims to squeeze: otherwise the rank of the result depends on the sizes")
    axes = distinct_axes(input, dim)
    shape = list(input.shape)
    for axis in axes:
        if known(shape[axis]) and shape[axis] != 1:
            raise ValueError(f"cannot squeeze dim {axis}: its size is {shape[axis]}, not 1")
        shape[axis] = 1
    # This Reshape is the graph's own check: `select` alone would drop data from a longer axis.
    input = input.reshape(shape)
    for axis in sorted(axes, reverse=True):
        input = input.select(axis, 0)
    return input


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


def searchsorted(
    sorted_sequence: torch.Tensor,
    input: torch.Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> torch.Tensor:
    """torch.searchsorted, which here compares each value with the whole sequence."""
    edges, values = sorted_sequence.unsqueeze(sorted_sequence.dim() - 1), input.unsqueeze(input.dim())
    edges = sorted_sequence if sorted_sequence.dim() == 1 else edges
    # Negated, so that NaN goes to the end, as in torch.
    is_before = ~(edges > values) if right or side == "right" else ~(edges >= values)
    places = is_before.long().sum(input.dim())
    return places.int() if out_int32 else places


def quantile(
    input: torch.Tensor,
    q: float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> torch.Tensor:
    """torch.quantile for one number `q`, with linear interpolation."""
    if not isinstance(q, (int, float)) or interpolation != "linear":
        raise TypeError("q must be one number, and the interpolation linear")
    if not 0 <= q <= 1:
        raise ValueError(f"q must be from 0 to 1, not {q}")
    if dim is None:
        return quantile(input.reshape(-1), q, 0).reshape([1] * input.dim() if keepdim else [])
    axis, ordered = axis_of(input, dim), input.sort(dim)[0]
    last = filled(input.new_zeros(1), input.shape[axis] - 1)
    # torch 2.16 works out the rank in float64, which not every runtime has. In float32 a large rank would
    # lose its fraction, so the first eight bits of q, whose product is exact, are multiplied apart.
    coarse = int(q * _COARSE_STEPS) / _COARSE_STEPS
    whole = (last * coarse).floor()
    rest = last * coarse - whole + last * (input.new_zeros(1) + q - coarse)
    low, high = (ordered.index_select(axis, (whole + end).long()) for end in (rest.floor(), rest.ceil()))
    values = low + (high - low) * (rest - rest.floor())
    values = values.masked_fill(input.isnan().to(input.dtype).sum(axis, keepdim=True) > 0, torch.nan)
    return values if keepdim else values.select(axis, 0)
