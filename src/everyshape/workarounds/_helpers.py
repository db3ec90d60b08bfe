"""Argument checks, and building blocks that export as Range, Gather and Reshape, which take sizes as data.

The checks look at plain ints only: comparing a symbolic size would narrow the export.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Union

import torch

# An int in eager mode, a 0-d tensor under the TorchScript tracer, a SymInt under dynamo.
Size = Any
Sizes = Union[Size, Sequence[Size]]


def known(*sizes: Size) -> bool:
    return all(isinstance(size, int) for size in sizes)


def check_size(name: str, value: Size, least: int | None = None) -> None:
    if isinstance(value, torch.Tensor):
        whole = not (value.is_floating_point() or value.is_complex() or value.dtype == torch.bool)
    else:
        whole = isinstance(value, (int, getattr(torch, "SymInt", int)))
    if not whole:
        raise TypeError(f"{name} must be an integer or a tensor's size, not {value!r}")
    if least is not None and known(value) and value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, (list, tuple)) else [values]


def repeated(name: str, values: Any, count: int) -> list[Any]:
    """One value for each of `count` axes, given either one for all or one for each."""
    listed = as_list(values)
    if len(listed) not in (1, count):
        raise ValueError(f"{name} has {len(listed)} values for {count} dim(s)")
    return listed if len(listed) == count else listed * count


def per_axis(name: str, values: Sizes, count: int, least: int | None) -> list[Size]:
    sizes = repeated(name, values, count)
    for size in sizes:
        check_size(name, size, least)
    return sizes


def axis_of(input: torch.Tensor, dim: int) -> int:
    """Count `dim` from the front, since an exporter that has lost the rank cannot count from the back."""
    if not known(dim):
        raise TypeError(f"a dim must be an int, not {dim!r}")
    if not -input.dim() <= dim < input.dim():
        raise IndexError(f"dim {dim} is out of range for a tensor of {input.dim()} dim(s)")
    return dim % input.dim()


def distinct_axes(input: torch.Tensor, dims: int | Sequence[int]) -> list[int]:
    axes = [axis_of(input, dim) for dim in as_list(dims)]
    if len(set(axes)) < len(axes):
        raise ValueError(f"{dims} names a dim twice")
    return axes


def has_batch(input: torch.Tensor, spatial: int) -> bool:
    if input.dim() not in (spatial + 1, spatial + 2):
        raise ValueError(
            f"input must have {spatial + 2} dims, or {spatial + 1} without a batch, not {input.dim()}"
        )
    return input.dim() == spatial + 2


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
    """`function(input, axis)`, with an innermost axis moved to the front and back again.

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
