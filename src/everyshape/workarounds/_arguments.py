"""Argument checks. They look at plain ints only: comparing a symbolic size would narrow the export."""

from __future__ import annotations

from collections.abc import Sequence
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
