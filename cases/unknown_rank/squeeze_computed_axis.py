"""Squeeze the height that a convolution has reduced to 1. The exporter sees a dynamic dim, which
may not be 1."""

import torch

from everyshape import Case, workarounds


class SqueezeHeight(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.collapse = torch.nn.Conv2d(1, 4, kernel_size=(4, 1), stride=(4, 1))
        self.project = torch.nn.Conv1d(4, 6, kernel_size=1)

    def forward(self, x):
        return self.project(self.collapse(x).squeeze(2))


class RankStableSqueeze(SqueezeHeight):
    """Call `workarounds.squeeze`, which always removes the axis and so needs no If node."""

    def forward(self, x):
        return self.project(workarounds.squeeze(self.collapse(x), 2))


case = Case(
    SqueezeHeight,
    inputs={"x": "float32[batch, 1, h, w]"},
    dims={"batch": (1, 3), "h": (4, 7), "w": (1, 24)},
    example={"batch": 2, "h": 5, "w": 12},
    workarounds=[RankStableSqueeze],
)
