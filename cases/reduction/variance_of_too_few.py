"""A variance with a `correction` of 2, which is NaN for a single value and never negative."""

import torch

from everyshape import Case


class Variance(torch.nn.Module):
    def forward(self, x):
        return x.var(0, correction=2)


class ClampTheCount(torch.nn.Module):
    """Divide by the corrected count yourself, clamped at zero."""

    def forward(self, x):
        return (x - x.mean(0)).square().sum(0) / (torch.ones_like(x).sum(0) - 2).clamp(min=0)


case = Case(
    Variance,
    inputs={"x": "float32[n]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[ClampTheCount],
    min_torch="1.12",
)
