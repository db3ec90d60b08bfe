"""Pad a sequence to whole blocks of four, by the amount `-t % 4`."""

import torch

from everyshape import Case, workarounds


class PadByRemainder(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.pad(x, (0, 0, 0, -x.shape[1] % 4), value=0.0)


class PadToMultiple(torch.nn.Module):
    """Call `workarounds.pad_to_multiple`, or take the amount from `workarounds.remainder(-t, 4)`."""

    def forward(self, x):
        return workarounds.pad_to_multiple(x, 4, dims=1)


case = Case(
    PadByRemainder,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 12},
    workarounds=[PadToMultiple],
)
