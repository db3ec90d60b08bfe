"""Stretch each token's features by its duration, with `repeat_interleave` along the middle one of three
axes."""

import torch

from everyshape import Case


class Stretch(torch.nn.Module):
    def forward(self, x, durations):
        return x.repeat_interleave(durations, dim=1)


class GatherByEnds(torch.nn.Module):
    """Find each frame's token from the running sum of the durations, and gather."""

    def forward(self, x, durations):
        ends = durations.cumsum(0)
        return x.index_select(1, (torch.arange(durations.sum())[:, None] >= ends).sum(1))


case = Case(
    Stretch,
    inputs={"x": "float32[batch, n, width]", "durations": "int64[n]:1..3"},
    dims={"batch": (1, 2), "n": (1, 6), "width": (1, 4)},
    example={"batch": 2, "n": 5, "width": 3},
    workarounds=[GatherByEnds],
)
