"""Pad a set of keypoints with zeros up to a fixed count, using `F.pad` with its default value."""

import torch

from everyshape import Case


class PadToCount(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.pad(x, (0, 32 - x.shape[2]))


class ExplicitValue(torch.nn.Module):
    """Pass `value=0.0`, so that the Pad node has no omitted input."""

    def forward(self, x):
        return torch.nn.functional.pad(x, (0, 32 - x.shape[2]), value=0.0)


case = Case(
    PadToCount,
    inputs={"x": "float32[batch, 4, n]"},
    dims={"batch": (1, 4), "n": (1, 32)},
    example={"batch": 2, "n": 12},
    workarounds=[ExplicitValue],
)
