"""Average an image of any size down to a 4x4 grid, so that the window sizes follow the input."""

import torch

from everyshape import Case, workarounds


class PoolToGrid(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.adaptive_avg_pool2d(x, (4, 4))


class LibraryPool(torch.nn.Module):
    """Use `workarounds.adaptive_avg_pool2d`, which works out its windows inside the graph."""

    def forward(self, x):
        return workarounds.adaptive_avg_pool2d(x, (4, 4))


case = Case(
    PoolToGrid,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 3), "h": (4, 40), "w": (4, 40)},
    example={"batch": 2, "h": 16, "w": 12},
    workarounds=[LibraryPool],
    sources=["https://github.com/pytorch/pytorch/issues/42653"],
)
