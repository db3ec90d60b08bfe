"""Run a matched filter of varying length over a signal, with `padding="same"`."""

import torch

from everyshape import Case, workarounds


class MatchedFilter(torch.nn.Module):
    def forward(self, pulse, signal):
        return torch.nn.functional.conv1d(signal, pulse, padding="same")


class PadAtRunTime(torch.nn.Module):
    """Call `workarounds.conv1d`, which works out the padding from the kernel inside the graph."""

    def forward(self, pulse, signal):
        return workarounds.conv1d(signal, pulse, padding="same")


case = Case(
    MatchedFilter,
    inputs={"pulse": "float32[1, 2, k]", "signal": "float32[batch, 2, t]"},
    dims={"k": (1, 8), "batch": (1, 2), "t": (1, 24)},
    example={"k": 5, "batch": 2, "t": 12},
    workarounds=[PadAtRunTime],
    min_torch="1.12",
)
