"""The 90th percentile along a dynamic axis, from `torch.quantile`."""

import torch

from everyshape import Case


class Percentile(torch.nn.Module):
    def forward(self, x):
        return torch.quantile(x, 0.9, dim=1)


class SortAndBlend(torch.nn.Module):
    """Sort, then blend the two values on either side of the wanted rank."""

    def forward(self, x):
        ranks = torch.arange(x.shape[1]).float()
        weights = (1 - (ranks - 0.9 * ranks[-1]).abs()).relu()
        return (x.sort(dim=1)[0] * weights).sum(1)


case = Case(
    Percentile,
    inputs={"x": "float32[batch, n]"},
    dims={"batch": (1, 4), "n": (1, 40)},
    example={"batch": 2, "n": 12},
    workarounds=[SortAndBlend],
    sources=["https://github.com/onnx/onnx/issues/3905"],
)
