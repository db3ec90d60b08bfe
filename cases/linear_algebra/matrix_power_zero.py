"""The first term of a series of powers of a batch of matrices, from `matrix_power(x, 0)`."""

import torch

from everyshape import Case


class FirstTerm(torch.nn.Module):
    def forward(self, x):
        return x.sum((1, 2)), torch.matrix_power(x, 0)


class BroadcastIdentity(torch.nn.Module):
    """Add the identity to zeros of the input's shape."""

    def forward(self, x):
        return x.sum((1, 2)), torch.zeros_like(x) + torch.eye(3)


case = Case(
    FirstTerm,
    inputs={"x": "float32[n, 3, 3]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[BroadcastIdentity],
)
