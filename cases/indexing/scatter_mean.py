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
    """Divide one `scatter_add` of the values by another of ones. It needs opset 16."""

    def forward(self, x):
        buckets = torch.arange(x.shape[0]) % 8
        sums = torch.zeros(8).scatter_add(0, buckets, x)
        counts = torch.zeros(8).scatter_add(0, buckets, torch.ones_like(x))
        return sums / counts.clamp(min=1.0)


class MembershipMatrix(torch.nn.Module):
    """Sum under a mask that marks each bucket's values. This takes memory for every pair of the two."""

    def forward(self, x):
        members = (torch.arange(8)[:, None] == torch.arange(x.shape[0]) % 8).float()
        return (members * x).sum(1) / members.sum(1).clamp(min=1.0)


case = Case(
    BucketMeans,
    inputs={"x": "float32[n]"},
    dims={"n": (1, 40)},
    example={"n": 5},
    workarounds=[SumOverCount, MembershipMatrix],
    sources=["https://github.com/onnx/onnx/issues/5100"],
    min_torch="1.12",
)
