"""Rotary position embedding, with the angles computed from the length on every call."""

import torch

from everyshape import Case


class Rotate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("frequencies", 100.0 ** (-torch.arange(4).float() / 4))

    def forward(self, x):
        angles = torch.arange(x.shape[2]).float()[:, None] * self.frequencies
        cos, sin = angles.cos(), angles.sin()
        first, second = x.chunk(2, dim=3)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=3)


case = Case(
    Rotate,
    inputs={"x": "float32[batch, 2, t, 8]"},
    dims={"batch": (1, 4), "t": (1, 64)},
    example={"batch": 3, "t": 6},
)
