"""Correlate with a stride, padding and a kernel that may be longer than the signal, then divide the
scores by their number."""

import torch

from everyshape import Case, workarounds


class StridedScores(torch.nn.Module):
    def forward(self, pulses, signal):
        scores = torch.nn.functional.conv1d(signal, pulses, stride=2, padding=4)
        return scores / scores.shape[2]


class WholeStrides(torch.nn.Module):
    """Call `workarounds.conv1d`, whose output length needs no division of a negative number."""

    def forward(self, pulses, signal):
        scores = workarounds.conv1d(signal, pulses, stride=2, padding=4)
        return scores / scores.shape[2]


case = Case(
    StridedScores,
    inputs={"pulses": "float32[3, 2, k]", "signal": "float32[2, 2, t]"},
    dims={"k": (1, 8), "t": (2, 32)},
    example={"k": 5, "t": 12},
    workarounds=[WholeStrides],
)
