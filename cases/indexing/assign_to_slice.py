"""Overwrite all but the two ends of an axis in place. The slice is empty when the axis is short."""

import torch

from everyshape import Case


class SmoothInterior(torch.nn.Module):
    def forward(self, x):
        y = x.clone()
        y[:, 1:-1] = (x[:, :-2] + x[:, 2:]) / 2
        return y


case = Case(
    SmoothInterior,
    inputs={"x": "float32[batch, t]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 12},
    sources=["https://github.com/pytorch/pytorch/issues/110056"],
)
