"""Average values into eight buckets with `scatter_reduce`. Only longer inputs put two values in one
bucket.
"""

import torch

from everyshape import Case


class BucketMeans(torch.nn.Module):
    def forward(self, x):
        buckets = torch.arange(x.shape[0]) % 8
        return torch.zeros(8).scatter_reduce(0, buckets, x, reduce="mean", include_self=False)


class SumOverCount(torch.nn.Module):
    """Divide one `scatter_add` of the values by another of ones."""

    def forward(self, x):
        buckets = torch.arange(x.shape[0]) % 8
        sums = torch.zeros(8).scatter_add(0, buckets, x)
        counts = torch.zeros(8).scatter_add(0, buckets, torch.ones_like(x))
        return sums / counts.clamp(min=1.0)


case = Case(
    BucketMeans,
    inputs={"x": "float32[n]"},
    dims={"n": (1, 40)},
    example={"n": 5},
    workarounds=[SumOverCount],
    sources=["https://github.com/onnx/onnx/issues/5100"],
    min_torch="1.12",
)
