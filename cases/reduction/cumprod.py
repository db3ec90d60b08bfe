"""The share of light left after each sample along a ray, from `cumprod`, as in volume rendering."""

import torch

from everyshape import Case


class Transmittance(torch.nn.Module):
    def forward(self, opacity):
        return torch.cumprod(1 - opacity, dim=1)


class SumOfLogs(torch.nn.Module):
    """Where no factor is negative, exponentiate the `cumsum` of the logarithms, in float64 to keep every digit."""

    def forward(self, opacity):
        return (1 - opacity).double().log().cumsum(1).exp().float()


case = Case(
    Transmittance,
    inputs={"opacity": "float32[rays, n]:0..1"},
    dims={"rays": (1, 4), "n": (1, 40)},
    example={"rays": 2, "n": 12},
    workarounds=[SumOfLogs],
    sources=["https://github.com/pytorch/pytorch/issues/102948"],
)
