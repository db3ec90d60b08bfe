"""Find each value's bin among a varying number of sorted edges with `searchsorted`."""

import torch

from everyshape import Case


class FindBins(torch.nn.Module):
    def forward(self, widths, values):
        return torch.searchsorted(widths.cumsum(0), values)


class CountEdges(torch.nn.Module):
    """Count the edges below each value. This takes memory for every pair of the two."""

    def forward(self, widths, values):
        return (widths.cumsum(0) < values[:, None]).long().sum(1)


case = Case(
    FindBins,
    inputs={"widths": "float32[bins]:0.1..1", "values": "float32[n]:0..8"},
    dims={"bins": (1, 16), "n": (1, 24)},
    example={"bins": 5, "n": 7},
    workarounds=[CountEdges],
    sources=["https://github.com/pytorch/pytorch/issues/151648"],
)
