"""Find the grid cell of a coordinate that may be negative, with `torch.floor_divide`."""

import torch

from everyshape import Case


class GridCell(torch.nn.Module):
    def forward(self, x):
        return torch.floor_divide(x, 0.25)


class FloorOfRatio(torch.nn.Module):
    """Divide, and then take the floor."""

    def forward(self, x):
        return (x / 0.25).floor()


case = Case(
    GridCell,
    inputs={"x": "float32[n]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[FloorOfRatio],
    sources=["https://github.com/pytorch/pytorch/issues/78442"],
)
