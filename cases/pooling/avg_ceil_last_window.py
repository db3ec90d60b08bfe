"""Padded average pooling with `ceil_mode`. At odd sizes the last window would hold only padding, and torch
leaves it out.
"""

import torch

from everyshape import Case


class AverageRoundingUp(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.avg_pool2d(
            x, kernel_size=2, stride=2, padding=1, ceil_mode=True, count_include_pad=False
        )


case = Case(
    AverageRoundingUp,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 3), "h": (4, 40), "w": (4, 40)},
    example={"batch": 2, "h": 16, "w": 13},
    sources=["https://github.com/pytorch/pytorch/issues/131272"],
)
