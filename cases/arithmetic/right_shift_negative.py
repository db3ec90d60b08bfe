"""Scale fixed-point numbers down with `>>`, which rounds a negative one towards minus infinity."""

import torch

from everyshape import Case, workarounds


class ShiftRight(torch.nn.Module):
    def forward(self, x):
        return x >> 2


class FloorDivide(torch.nn.Module):
    """Divide by the power of two, rounding down."""

    def forward(self, x):
        return workarounds.floor_divide(x, 4)


case = Case(
    ShiftRight,
    inputs={"x": "int64[n]:-20..20"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[FloorDivide],
    sources=["https://github.com/pytorch/pytorch/issues/191014"],
)
