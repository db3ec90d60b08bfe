"""Change a tensor in place through a `view` of it, then go on using the original name."""

import torch

from everyshape import Case


class FillThroughView(torch.nn.Module):
    def forward(self, x):
        y = x * 2
        pairs = y.view(-1, 2)
        pairs.masked_fill_(torch.tensor([True, False]), 0.0)
        return y + 1


class KeepTheResult(torch.nn.Module):
    """Use the result of the operation, and reshape that back."""

    def forward(self, x):
        pairs = (x * 2).view(-1, 2).masked_fill(torch.tensor([True, False]), 0.0)
        return pairs.view(x.shape) + 1


case = Case(
    FillThroughView,
    inputs={"x": "float32[batch, t, 2]"},
    dims={"batch": (1, 4), "t": (1, 24)},
    example={"batch": 3, "t": 6},
    workarounds=[KeepTheResult],
    sources=["https://github.com/pytorch/pytorch/issues/95050"],
)
