"""Rescale a signal only if its energy passes a limit: a Python `if` on a tensor's value."""

import torch

from everyshape import Case


class LimitEnergy(torch.nn.Module):
    def forward(self, x):
        energy = (x * x).sum()
        if energy > 16:
            return x * 4 / energy.sqrt()
        return x * 1.0


class ComputeBoth(torch.nn.Module):
    """Compute both branches, and choose with `torch.where`."""

    def forward(self, x):
        energy = (x * x).sum()
        return torch.where(energy > 16, x * 4 / energy.sqrt(), x)


case = Case(
    LimitEnergy,
    inputs={"x": "float32[t]"},
    dims={"t": (1, 64)},
    example={"t": 40},
    workarounds=[ComputeBoth],
)
