"""Correlate each channel of a search image with the same channel of a template of varying size."""

import torch

from everyshape import Case, workarounds


class Depthwise(torch.nn.Module):
    def forward(self, template, search):
        return torch.nn.functional.conv2d(search, template.transpose(0, 1), groups=4)


class GroupedCorrelate(torch.nn.Module):
    """Call `workarounds.correlate2d` with the same arguments."""

    def forward(self, template, search):
        return workarounds.correlate2d(search, template.transpose(0, 1), groups=4)


case = Case(
    Depthwise,
    inputs={"template": "float32[1, 4, kh, kw]", "search": "float32[1, 4, h, w]"},
    dims={"kh": (1, 5), "kw": (1, 5), "h": (1, 16), "w": (1, 16)},
    where=["kh <= h", "kw <= w"],
    example={"kh": 3, "kw": 2, "h": 9, "w": 7},
    workarounds=[GroupedCorrelate],
    sources=["https://github.com/pytorch/pytorch/issues/85464"],
)
