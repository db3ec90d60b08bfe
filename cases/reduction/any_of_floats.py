"""Ask whether any unit of a row is active with `any` on floats, where a value below 1 counts too."""

import torch

from everyshape import Case


class HasSignal(torch.nn.Module):
    def forward(self, x):
        return x.relu().any(1)


class CompareFirst(torch.nn.Module):
    """Compare with zero first, and count."""

    def forward(self, x):
        return (x > 0).sum(1) > 0


case = Case(
    HasSignal,
    inputs={"x": "float32[batch, n]"},
    dims={"batch": (1, 3), "n": (1, 8)},
    example={"batch": 2, "n": 5},
    workarounds=[CompareFirst],
)
