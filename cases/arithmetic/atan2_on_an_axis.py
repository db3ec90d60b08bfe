"""The phase of a spectrum from `atan2`, where the first bin has no imaginary part."""

import math

import torch

from everyshape import Case


class Phase(torch.nn.Module):
    def forward(self, imaginary, real):
        return torch.atan2(imaginary, real)


class ByQuadrant(torch.nn.Module):
    """Take `atan` of the ratio, and place the angle by the signs. A negative zero counts as zero."""

    def forward(self, imaginary, real):
        angle = torch.atan(imaginary / torch.where(real == 0, torch.ones_like(real), real))
        side = 1 - 2 * (imaginary < 0).float()
        return torch.where(
            real == 0, imaginary.sign() * (math.pi / 2), angle + (real < 0).float() * side * math.pi
        )


case = Case(
    Phase,
    inputs={"imaginary": "float32[n]", "real": "float32[n]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[ByQuadrant],
    sources=["https://github.com/pytorch/pytorch/issues/162570"],
)
