"""Scale each row to length one, with a tiny constant under the root for rows of zeros."""

import torch

from everyshape import Case


class UnitRows(torch.nn.Module):
    def forward(self, x):
        return x / (x.square().sum(1, keepdim=True) + 1e-12).sqrt()


class ScaledEpsilon(torch.nn.Module):
    """Add the constant at a larger scale, where no optimiser takes it for zero."""

    def forward(self, x):
        return x / ((x.square().sum(1, keepdim=True) * 2.0**20 + 1e-12 * 2**20) / 2.0**20).sqrt()


case = Case(
    UnitRows,
    inputs={"x": "float32[n, 3]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[ScaledEpsilon],
)
