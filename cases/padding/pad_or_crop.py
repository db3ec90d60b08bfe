"""Bring a signal to a fixed length with one `pad` call, whose amount turns negative and crops when the
signal is too long.
"""

import torch

from everyshape import Case


class FitTo16(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.pad(x, (0, 16 - x.shape[1]))


case = Case(
    FitTo16,
    inputs={"x": "float32[batch, t]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 12},
)
