"""Nearest-neighbour resizing to a fixed length. Where a sample falls exactly on a pixel's edge, rounding
decides which pixel it takes.
"""

import torch

from everyshape import Case, workarounds


class NearestTo64(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.interpolate(x, size=64, mode="nearest")


class GatherNearest(torch.nn.Module):
    """Use `workarounds.interpolate_nearest`, which picks pixels with torch's own arithmetic."""

    def forward(self, x):
        return workarounds.interpolate_nearest(x, size=64)


case = Case(
    NearestTo64,
    inputs={"x": "float32[1, 2, t]"},
    dims={"t": (1, 200)},
    example={"t": 20},
    workarounds=[GatherNearest],
    sources=["https://github.com/microsoft/onnxruntime/issues/12098"],
)
