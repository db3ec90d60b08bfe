"""Average each channel of one volume that has no batch axis, with `adaptive_avg_pool3d`."""

import torch

from everyshape import Case


class ChannelMeans(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.adaptive_avg_pool3d(x, 1)


class AddABatch(torch.nn.Module):
    """Add a batch axis, and take it away again."""

    def forward(self, x):
        return torch.nn.functional.adaptive_avg_pool3d(x[None], 1)[0]


case = Case(
    ChannelMeans,
    inputs={"x": "float32[2, n, 3, 4]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[AddABatch],
)
