"""Pad a sequence to whole blocks of four, counting the blocks with `math.ceil(t / 4)`."""

import math

import torch

from everyshape import Case, workarounds


class PadToBlocks(torch.nn.Module):
    def forward(self, x):
        length = x.shape[1]
        blocks = math.ceil(length / 4)
        return torch.nn.functional.pad(x, (0, 0, 0, 4 * blocks - length), value=0.0)


class CeilDivide(torch.nn.Module):
    """Call `workarounds.ceil_divide`: `math.ceil` turns a traced size into a constant."""

    def forward(self, x):
        length = x.shape[1]
        blocks = workarounds.ceil_divide(length, 4)
        return torch.nn.functional.pad(x, (0, 0, 0, 4 * blocks - length), value=0.0)


case = Case(
    PadToBlocks,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 10},
    workarounds=[CeilDivide],
)
