"""Trade channels for resolution with `pixel_shuffle`, as super-resolution networks do."""

import torch

from everyshape import Case


class DoubleResolution(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.pixel_shuffle(x, 2)


case = Case(
    DoubleResolution,
    inputs={"x": "float32[batch, 8, h, w]"},
    dims={"batch": (1, 3), "h": (1, 10), "w": (1, 12)},
    example={"batch": 2, "h": 5, "w": 7},
)
