"""The far tail of a Gaussian from `erfcx`, which exists because `exp(x*x) * (1 - erf(x))` loses every digit
there."""

import math

import torch

from everyshape import Case


class Tail(torch.nn.Module):
    def forward(self, x):
        return torch.special.erfcx(x)


class ContinuedFraction(torch.nn.Module):
    """Use the function's continued fraction, which holds from 2 on."""

    def forward(self, x):
        rest = x
        for depth in range(24, 0, -1):
            rest = x + depth / 2 / rest
        return 1 / (math.sqrt(math.pi) * rest)


case = Case(
    Tail,
    inputs={"x": "float32[n]:2..6"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[ContinuedFraction],
    sources=["https://github.com/microsoft/onnxscript/issues/1223"],
    min_torch="1.12",
)
