"""Chebyshev distances between two point sets, from `cdist` with an infinite `p`."""

import torch

from everyshape import Case


class Distances(torch.nn.Module):
    def forward(self, left, right):
        return torch.cdist(left, right, p=float("inf"))


class LargestDifference(torch.nn.Module):
    """Subtract with broadcasting and take the largest magnitude."""

    def forward(self, left, right):
        return (left[:, None] - right).abs().max(2)[0]


case = Case(
    Distances,
    inputs={"left": "float32[n, 3]", "right": "float32[m, 3]"},
    dims={"n": (1, 6), "m": (1, 6)},
    example={"n": 4, "m": 5},
    workarounds=[LargestDifference],
)
