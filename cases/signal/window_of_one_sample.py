"""Taper a clip with a Hann window of its own length. torch gives a window of one sample as 1."""

import math

import torch

from everyshape import Case


class Taper(torch.nn.Module):
    def forward(self, x):
        return x * torch.signal.windows.hann(x.shape[0])


class WindowByHand(torch.nn.Module):
    """Compute the window from positions, and choose the special length with `where`."""

    def forward(self, x):
        last = torch.ones_like(x).sum() - 1
        window = 0.5 - 0.5 * torch.cos(2 * math.pi * torch.arange(x.shape[0]) / last.clamp(min=1))
        return torch.where(last == 0, x, x * window)


case = Case(
    Taper,
    inputs={"x": "float32[n]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[WindowByHand],
    min_torch="2.0",
)
