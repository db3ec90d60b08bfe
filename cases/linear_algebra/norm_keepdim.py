"""The norm of a whole tensor with `keepdim=True` and no `dim`."""

import torch

from everyshape import Case


class Length(torch.nn.Module):
    def forward(self, x):
        return torch.linalg.norm(x, keepdim=True)


class NameTheAxis(torch.nn.Module):
    """Name the axes."""

    def forward(self, x):
        return x.square().sum(0, keepdim=True).sqrt()


case = Case(
    Length,
    inputs={"x": "float32[n]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[NameTheAxis],
)
