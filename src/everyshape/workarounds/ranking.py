"""Places in a sorted sequence whose length is dynamic."""

from __future__ import annotations

import torch

from ._arguments import axis_of
from ._indexing import filled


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
    coarse = int(q * 256) / 256
    whole = (last * coarse).floor()
    rest = last * coarse - whole + last * (input.new_zeros(1) + q - coarse)
    low, high = (ordered.index_select(axis, (whole + end).long()) for end in (rest.floor(), rest.ceil()))
    values = low + (high - low) * (rest - rest.floor())
    values = values.masked_fill(input.isnan().to(input.dtype).sum(axis, keepdim=True) > 0, torch.nan)
    return values if keepdim else values.select(axis, 0)
