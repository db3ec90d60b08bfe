"""Shorten a signal with `scale_factor=0.7`. torch rounds the new length down in float64, and ONNX holds
the scale in float32.
"""

import torch

from everyshape import Case


class Shorten(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.interpolate(x, scale_factor=0.7, mode="linear", align_corners=False)


class CutToLength(torch.nn.Module):
    """Resize a slightly longer signal, then keep as many samples as float64 arithmetic gives."""

    def forward(self, x):
        longer = torch.nn.functional.pad(x, (0, 3), mode="replicate")
        resized = torch.nn.functional.interpolate(
            longer, scale_factor=0.7, mode="linear", align_corners=False
        )
        counts = torch.arange(x.shape[2]).double() + 1
        kept = counts <= counts[-1:] * torch.tensor([0.7], dtype=torch.float64)
        return resized.index_select(2, kept.nonzero()[:, 0])


case = Case(
    Shorten,
    inputs={"x": "float32[1, 2, t]"},
    dims={"t": (4, 300)},
    example={"t": 32},
    workarounds=[CutToLength],
    sources=["https://github.com/onnx/onnx/issues/4919"],
)
