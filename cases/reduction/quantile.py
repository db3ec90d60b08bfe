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
        # 0.875 times a rank is exact in float32. Taking it off first keeps the fraction of a large rank.
        distances = ranks - 0.875 * ranks[-1] - (torch.tensor(0.9) - 0.875) * ranks[-1]
        weights = (1 - distances.abs()).relu()
        return (x.sort(dim=1)[0] * weights).sum(1)


case = Case(
    Percentile,
    inputs={"x": "float32[batch, n]"},
    dims={"batch": (1, 4), "n": (1, 40)},
    example={"batch": 2, "n": 12},
    workarounds=[SortAndBlend],
    sources=["https://github.com/onnx/onnx/issues/3905"],
)
