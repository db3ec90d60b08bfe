"""Stretch a learned position table over the input with a `scale_factor` computed from `float(size)`, as
vision transformers do.
"""

import torch

from everyshape import Case


class StretchByRatio(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(1, 4, 4, 4))

    def forward(self, x):
        scales = [float(size) / 4 for size in x.shape[2:]]
        positions = torch.nn.functional.interpolate(
            self.table, scale_factor=scales, mode="bicubic", align_corners=False
        )
        return x + positions


class StretchToSize(StretchByRatio):
    """Pass `size=` instead of a ratio."""

    def forward(self, x):
        positions = torch.nn.functional.interpolate(
            self.table, size=x.shape[2:], mode="bicubic", align_corners=False
        )
        return x + positions


case = Case(
    StretchByRatio,
    inputs={"x": "float32[batch, 4, h, w]"},
    dims={"batch": (1, 3), "h": (2, 24), "w": (2, 24)},
    example={"batch": 2, "h": 8, "w": 12},
    workarounds=[StretchToSize],
    sources=["https://github.com/facebookresearch/dinov2/issues/216"],
)
