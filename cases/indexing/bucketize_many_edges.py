"""Find each value's bucket with `bucketize`, among more edges than the export saw."""

import torch

from everyshape import Case


class Buckets(torch.nn.Module):
    def forward(self, x, edges):
        return torch.bucketize(x, edges.sort()[0], right=True)


class CountEdges(torch.nn.Module):
    """Count the edges that each value has reached."""

    def forward(self, x, edges):
        return (x[:, None] >= edges).sum(1)


case = Case(
    Buckets,
    inputs={"x": "float32[8]", "edges": "float32[n]"},
    dims={"n": (1, 20)},
    example={"n": 4},
    workarounds=[CountEdges],
)
