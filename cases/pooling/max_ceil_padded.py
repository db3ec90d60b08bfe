"""Padded max pooling with `ceil_mode`, where the number of windows depends on the size modulo the stride."""

import torch

from everyshape import Case


class MaxRoundingUp(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.max_pool2d(x, kernel_size=3, stride=3, padding=1, ceil_mode=True)


case = Case(
    MaxRoundingUp,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 3), "h": (4, 40), "w": (4, 40)},
    example={"batch": 2, "h": 16, "w": 12},
    sources=["https://github.com/microsoft/onnxruntime/issues/15446"],
)
