"""`softmax` with `dtype=`, which casts the input first so that the sum is taken in the wider type."""

import torch

from everyshape import Case


class WideSoftmax(torch.nn.Module):
    def forward(self, x):
        return x.softmax(0, dtype=torch.float64)


class CastFirst(torch.nn.Module):
    """Cast the input yourself."""

    def forward(self, x):
        return x.double().softmax(0)


case = Case(
    WideSoftmax,
    inputs={"x": "float32[n]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[CastFirst],
    sources=["https://github.com/pytorch/pytorch/pull/153393"],
)
