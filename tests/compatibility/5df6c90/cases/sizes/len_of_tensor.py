"""Divide by `len(x)`, which Python forces to be a plain integer."""

import torch

from everyshape import Case


class MeanByLen(torch.nn.Module):
    def forward(self, x):
        count = len(x)
        return x.sum(0) / count


class MeanByShape(torch.nn.Module):
    """Write `x.shape[0]` instead of `len(x)`."""

    def forward(self, x):
        return x.sum(0) / x.shape[0]


case = Case(
    MeanByLen,
    inputs={"x": "float32[batch, 5]"},
    dims={"batch": (1, 16)},
    example={"batch": 3},
    workarounds=[MeanByShape],
    sources=["https://github.com/pytorch/pytorch/pull/55151"],
)
