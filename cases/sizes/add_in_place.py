"""Use `+=` on a second name for a size. Under tracing a size is a tensor, which both names share."""

import torch

from everyshape import Case


class GrowInPlace(torch.nn.Module):
    def forward(self, x):
        length = padded = x.shape[1]
        padded += 3
        return x * length / padded


class GrowByCopy(torch.nn.Module):
    """Write `padded = length + 3` instead of using `+=`."""

    def forward(self, x):
        length = x.shape[1]
        padded = length + 3
        return x * length / padded


case = Case(
    GrowInPlace,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 6},
    workarounds=[GrowByCopy],
    sources=["https://github.com/pytorch/pytorch/issues/56162"],
)
