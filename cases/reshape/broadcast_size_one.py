"""Add a bias that has either one row, which broadcasts, or one per input row. The export sees the single
row.
"""

import torch

from everyshape import Case, Workaround


class AddBias(torch.nn.Module):
    def forward(self, x, bias):
        return torch.add(x, bias)


class RepeatRows(torch.nn.Module):
    """Repeat the bias and keep as many rows as the input has, and export with more than one row."""

    def forward(self, x, bias):
        rows = x.shape[0]
        return x + bias.repeat(rows, 1)[:rows]


case = Case(
    AddBias,
    inputs={"x": "float32[2, n]", "bias": "float32[m, n]"},
    dims={"m": (1, 2), "n": (1, 24)},
    example={"m": 1, "n": 5},
    workarounds=[Workaround("RepeatRows", module=RepeatRows, example={"m": 2})],
    sources=["https://github.com/pytorch/pytorch/pull/155717"],
)
