"""Shrink an image to a quarter of its size bilinearly, so that small inputs leave a single row or column."""

import torch

from everyshape import Case


class Quarter(torch.nn.Module):
    def forward(self, x):
        size = [side // 4 for side in x.shape[2:]]
        return torch.nn.functional.interpolate(x, size=size, mode="bilinear", align_corners=False)


case = Case(
    Quarter,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 3), "h": (4, 40), "w": (4, 40)},
    example={"batch": 2, "h": 16, "w": 12},
    sources=["https://github.com/pytorch/pytorch/issues/183523"],
)
