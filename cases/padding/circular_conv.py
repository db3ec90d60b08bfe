"""A convolution that wraps around the image's edges, with `padding_mode="circular"`."""

import torch

from everyshape import Case


class WrapAround(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 2, kernel_size=5, padding=2, padding_mode="circular")

    def forward(self, x):
        return self.conv(x)


case = Case(
    WrapAround,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 3), "h": (2, 24), "w": (2, 24)},
    example={"batch": 2, "h": 8, "w": 6},
    sources=["https://github.com/pytorch/pytorch/pull/95647"],
)
