"""Stretch a signal with `nearest-exact` by a factor that seldom gives a whole length."""

import torch

from everyshape import Case, workarounds


class Stretch(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.interpolate(x, scale_factor=1.7, mode="nearest-exact")


class GatherNearest(torch.nn.Module):
    """Compute each output's source from the factor, and gather."""

    def forward(self, x):
        outputs = torch.arange(x.shape[2] * 17 // 10)
        return x.index_select(2, workarounds.floor_divide(10 * outputs + 5, 17))


case = Case(
    Stretch,
    inputs={"x": "float32[1, 2, n]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[GatherNearest],
    min_torch="1.12",
)
