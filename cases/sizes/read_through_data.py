"""Divide by a size that is read through `.data`, a habit from early PyTorch."""

import torch

from everyshape import Case


class MeanByData(torch.nn.Module):
    def forward(self, x):
        steps = x.data.size(1)
        return x.sum(1) / steps


class MeanByShape(torch.nn.Module):
    """Read the size from the tensor itself."""

    def forward(self, x):
        return x.sum(1) / x.shape[1]


case = Case(
    MeanByData,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 6},
    workarounds=[MeanByShape],
    sources=["https://github.com/pytorch/pytorch/issues/77410"],
)
