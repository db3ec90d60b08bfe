"""Sum each window with `avg_pool2d` and `divisor_override=1`."""

import torch

from everyshape import Case


class WindowSums(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.avg_pool2d(x, 2, 2, divisor_override=1)


class ScaleTheMean(torch.nn.Module):
    """Take the plain mean, and multiply by the window's area."""

    def forward(self, x):
        return torch.nn.functional.avg_pool2d(x, 2, 2) * 4


case = Case(
    WindowSums,
    inputs={"x": "float32[1, 2, n, 4]"},
    dims={"n": (2, 12)},
    example={"n": 6},
    workarounds=[ScaleTheMean],
    sources=["https://github.com/pytorch/pytorch/issues/105349"],
)
