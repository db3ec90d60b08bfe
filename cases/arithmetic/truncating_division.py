"""Divide floats with `rounding_mode="trunc"`. The quotient need not fit an integer."""

import torch

from everyshape import Case


class TruncatedRatio(torch.nn.Module):
    def forward(self, x, y):
        return torch.div(x, y, rounding_mode="trunc")


class FloorOrCeil(torch.nn.Module):
    """Round the quotient towards zero with `floor` and `ceil`."""

    def forward(self, x, y):
        ratio = x / y
        return torch.where(ratio < 0, ratio.ceil(), ratio.floor())


case = Case(
    TruncatedRatio,
    inputs={"x": "float32[n]", "y": "float32[n]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[FloorOrCeil],
)
