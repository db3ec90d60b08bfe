"""Turn a varying number of cosine weights into 8 samples with `irfftn`, which pads or crops them to 5."""

import math

import torch

from everyshape import Case


class Synthesis(torch.nn.Module):
    def forward(self, x):
        return torch.fft.irfftn(x, s=(8,))


class CosineMatrix(torch.nn.Module):
    """Multiply by the matrix of cosines."""

    def forward(self, x):
        bins = torch.arange(x.shape[1]).float()[:, None]
        weights = (bins <= 4).float() + ((bins > 0) & (bins < 4)).float()
        return x @ (weights * torch.cos(bins * torch.arange(8) % 8 * (math.pi / 4)) / 8)


case = Case(
    Synthesis,
    inputs={"x": "float32[2, n]"},
    dims={"n": (1, 12)},
    example={"n": 7},
    workarounds=[CosineMatrix],
)
