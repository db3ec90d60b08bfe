"""Add a bias to the rows that a mask picks, with `index_put` and `accumulate=True`."""

import torch

from everyshape import Case


class AddWherePicked(torch.nn.Module):
    def forward(self, x, picked, bias):
        return x.index_put((picked,), bias, accumulate=True)


class MultiplyByMask(torch.nn.Module):
    """Add the bias times the mask."""

    def forward(self, x, picked, bias):
        return x + picked.float()[:, None] * bias


case = Case(
    AddWherePicked,
    inputs={"x": "float32[n, 3]", "picked": "bool[n]", "bias": "float32[3]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[MultiplyByMask],
)
