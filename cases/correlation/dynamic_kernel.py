"""Correlate a search image with a template whose size also varies, as a tracker does."""

import torch

from everyshape import Case, workarounds


class Correlate(torch.nn.Module):
    def forward(self, template, search):
        return torch.nn.functional.conv2d(search, template)


class ConvWithoutKernelShape(torch.nn.Module):
    """Call `workarounds.correlate2d`, which writes a Conv node that takes its kernel size at run time."""

    def forward(self, template, search):
        return workarounds.correlate2d(search, template)


case = Case(
    Correlate,
    inputs={"template": "float32[1, 3, kh, kw]", "search": "float32[1, 3, h, w]"},
    dims={"kh": (1, 8), "kw": (1, 8), "h": (1, 32), "w": (1, 32)},
    where=["kh <= h", "kw <= w"],
    example={"kh": 3, "kw": 2, "h": 9, "w": 7},
    workarounds=[ConvWithoutKernelShape],
    sources=["https://github.com/pytorch/pytorch/issues/85464"],
)
