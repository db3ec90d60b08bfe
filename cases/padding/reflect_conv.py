"""Reflection padding ahead of a convolution, as in style transfer, down to the smallest image that can be
mirrored.
"""

import torch

from everyshape import Case


class MirrorEdges(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pad = torch.nn.ReflectionPad2d(2)
        self.conv = torch.nn.Conv2d(3, 2, kernel_size=5)

    def forward(self, x):
        return self.conv(self.pad(x))


case = Case(
    MirrorEdges,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 2), "h": (3, 16), "w": (3, 16)},
    example={"batch": 2, "h": 8, "w": 6},
)
