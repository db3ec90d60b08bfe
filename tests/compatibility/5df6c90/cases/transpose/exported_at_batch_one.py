"""Swap two axes under a dynamic batch, exporting from the single sample that most scripts use."""

import torch

from everyshape import Case, Workaround


class SwapAxes(torch.nn.Module):
    def forward(self, x):
        return x.transpose(1, 2)


case = Case(
    SwapAxes,
    inputs={"x": "float32[batch, 3, 4]"},
    dims={"batch": (1, 32)},
    example={"batch": 1},
    workarounds=[Workaround("export_at_batch_two", example={"batch": 2})],
    sources=["https://github.com/pytorch/pytorch/issues/50686"],
)
