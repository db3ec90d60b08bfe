"""Euclidean distances between two point sets of independent sizes, from `torch.cdist`."""

import torch

from everyshape import Case


class Distances(torch.nn.Module):
    def forward(self, left, right):
        return torch.cdist(left, right)


class BroadcastDifferences(torch.nn.Module):
    """Subtract with broadcasting and take the norm. This takes memory for every pair's difference."""

    def forward(self, left, right):
        return (left[:, None] - right).pow(2).sum(2).sqrt()


case = Case(
    Distances,
    inputs={"left": "float32[n, 3]", "right": "float32[m, 3]"},
    dims={"n": (1, 32), "m": (1, 12)},
    example={"n": 7, "m": 5},
    workarounds=[BroadcastDifferences],
    sources=["https://github.com/pytorch/pytorch/pull/172758"],
)
