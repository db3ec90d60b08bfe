"""Swap two axes of a tensor whose batch size varies."""

import torch

from everyshape import Case


class SwapAxes(torch.nn.Module):
    def forward(self, x):
        return x.transpose(1, 2)


case = Case(
    SwapAxes,
    inputs={"x": "float32[batch, 3, 4]"},
    dims={"batch": (1, 32)},
    example={"batch": 2},
    sources=["https://github.com/pytorch/pytorch/issues/50686"],
)
