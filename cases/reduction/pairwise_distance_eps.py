"""`pairwise_distance` adds its `eps` to each difference, so equal rows are not at distance zero."""

import torch

from everyshape import Case


class Distance(torch.nn.Module):
    def forward(self, x, y):
        return torch.nn.functional.pairwise_distance(x, y, eps=1e-3)


class AddEpsFirst(torch.nn.Module):
    """Write the formula out."""

    def forward(self, x, y):
        return (x - y + 1e-3).square().sum(1).sqrt()


case = Case(
    Distance,
    inputs={"x": "float32[n, 3]", "y": "float32[n, 3]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[AddEpsFirst],
)
