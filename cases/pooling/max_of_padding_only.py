"""Dilated max pooling of an image so narrow that a window meets only padding. torch gives minus infinity
there."""

import torch

from everyshape import Case


class DilatedMax(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.max_pool2d(x, 2, stride=1, padding=1, dilation=2)


class RestoreInfinity(torch.nn.Module):
    """Turn the lowest float back into minus infinity."""

    def forward(self, x):
        pooled = torch.nn.functional.max_pool2d(x, 2, stride=1, padding=1, dilation=2)
        return pooled.masked_fill(pooled <= torch.finfo(x.dtype).min, float("-inf"))


case = Case(
    DilatedMax,
    inputs={"x": "float32[1, 2, 4, n]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[RestoreInfinity],
)
