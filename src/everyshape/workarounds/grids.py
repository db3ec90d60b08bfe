"""Evenly spaced numbers, and sampling grids, whose count is dynamic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ._arguments import Size, check_size
from ._indexing import filled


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
