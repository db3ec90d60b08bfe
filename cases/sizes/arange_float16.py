"""Number the steps of a sequence with an `arange` of dtype float16."""

import torch

from everyshape import Case


class HalfPositions(torch.nn.Module):
    def forward(self, x):
        positions = torch.arange(x.shape[1], dtype=torch.float16)
        return x + positions.float()


class CountThenCast(torch.nn.Module):
    """Count in integers and cast afterwards."""

    def forward(self, x):
        positions = torch.arange(x.shape[1]).half()
        return x + positions.float()


case = Case(
    HalfPositions,
    inputs={"x": "float32[batch, t]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 12},
    workarounds=[CountThenCast],
    sources=["https://github.com/pytorch/pytorch/issues/148041"],
    min_torch="2.0",
)
