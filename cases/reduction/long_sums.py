"""Sums over up to 100,000 float32 values, whose rounding depends on the order in which they are added."""

import torch

from everyshape import Case


class Totals(torch.nn.Module):
    def forward(self, x):
        totals = [terms.sum(1) for terms in (x, x * x, x.abs())]
        return torch.stack(totals, dim=1)


case = Case(
    Totals,
    inputs={"x": "float32[batch, n]"},
    dims={"batch": (1, 3), "n": (1000, 100000)},
    example={"batch": 2, "n": 4096},
)
