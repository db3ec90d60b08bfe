"""Pad a sequence to whole blocks of four, counting the blocks with `-(-t // 4)`."""

import torch

from everyshape import Case


class PadToBlocks(torch.nn.Module):
    def forward(self, x):
        length = x.shape[1]
        blocks = -(-length // 4)
        return torch.nn.functional.pad(x, (0, 0, 0, 4 * blocks - length), value=0.0)


class NonNegativeDividend(torch.nn.Module):
    """Write `(t + 3) // 4`, or `workarounds.ceil_divide(t, 4)`: the exported division rounds toward zero."""

    def forward(self, x):
        length = x.shape[1]
        blocks = (length + 3) // 4
        return torch.nn.functional.pad(x, (0, 0, 0, 4 * blocks - length), value=0.0)


case = Case(
    PadToBlocks,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (4, 40)},
    example={"batch": 2, "t": 12},
    workarounds=[NonNegativeDividend],
    sources=["https://github.com/pytorch/pytorch/issues/78442"],
)
