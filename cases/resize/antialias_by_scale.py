"""Shrink an image with `antialias=True` by a factor that seldom gives a whole size."""

import torch

from everyshape import Case, workarounds


class Shrink(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.interpolate(x, scale_factor=0.7, mode="bilinear", antialias=True)


class DropIn(torch.nn.Module):
    """Use `everyshape.workarounds.interpolate`."""

    def forward(self, x):
        return workarounds.interpolate(x, scale_factor=0.7, mode="bilinear", antialias=True)


case = Case(
    Shrink,
    inputs={"x": "float32[1, 1, n, 10]"},
    dims={"n": (2, 12)},
    example={"n": 5},
    workarounds=[DropIn],
    sources=["https://github.com/microsoft/onnxscript/pull/2916"],
    min_torch="1.12",
)
