"""Reshape the output of a strided convolution with sizes worked out as `(h - 1) // 2 + 1`."""

import torch

from everyshape import Case


class PatchTokens(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.reduce = torch.nn.Conv2d(3, 4, 3, stride=2, padding=1)

    def forward(self, x):
        rows, columns = (x.shape[2] - 1) // 2 + 1, (x.shape[3] - 1) // 2 + 1
        return self.reduce(x).reshape(x.shape[0], 4, rows * columns)


case = Case(
    PatchTokens,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 2), "h": (1, 14), "w": (1, 14)},
    example={"batch": 2, "h": 9, "w": 8},
)
