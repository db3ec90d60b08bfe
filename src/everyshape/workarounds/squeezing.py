"""A squeeze whose result has the same rank at every shape."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ._arguments import distinct_axes, known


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
