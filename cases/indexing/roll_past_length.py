"""Roll by a fixed amount along an axis that may be shorter than that amount, or empty."""

import torch

from everyshape import Case, workarounds


class RollByFive(torch.nn.Module):
    def forward(self, x):
        return x.roll(shifts=5, dims=1)


class LibraryRoll(torch.nn.Module):
    """Use `workarounds.roll`, which wraps the shift at any length."""

    def forward(self, x):
        return workarounds.roll(x, 5, 1)


case = Case(
    RollByFive,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (0, 40)},
    example={"batch": 2, "t": 12},
    workarounds=[LibraryRoll],
    sources=["https://github.com/microsoft/onnxscript/pull/3024"],
)
