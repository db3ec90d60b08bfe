"""Instance norm without weights after a resize to a computed size, which can hide the number of channels
from the exporter.
"""

import torch

from everyshape import Case


class ResizeThenNormalize(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.InstanceNorm2d(3)

    def forward(self, x):
        return self.norm(torch.nn.functional.interpolate(x, size=(2 * x.shape[2], 2 * x.shape[3])))


class ExplicitWeights(torch.nn.Module):
    """Pass a weight of ones and a bias of zeros, so that the exporter need not size them."""

    def forward(self, x):
        x = torch.nn.functional.interpolate(x, size=(2 * x.shape[2], 2 * x.shape[3]))
        return torch.nn.functional.instance_norm(x, weight=torch.ones(3), bias=torch.zeros(3))


case = Case(
    ResizeThenNormalize,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 3), "h": (2, 12), "w": (2, 12)},
    example={"batch": 2, "h": 8, "w": 6},
    workarounds=[ExplicitWeights],
    sources=["https://github.com/pytorch/pytorch/issues/99140"],
)
