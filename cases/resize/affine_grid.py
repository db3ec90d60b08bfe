"""Warp an image by a predicted affine map with `affine_grid` and `grid_sample`, as a spatial transformer
does.
"""

import torch

from everyshape import Case


class Warp(torch.nn.Module):
    def forward(self, x, theta):
        grid = torch.nn.functional.affine_grid(theta, x.shape, align_corners=False)
        return torch.nn.functional.grid_sample(x, grid, align_corners=False)


class GridFromArange(torch.nn.Module):
    """Build the sampling grid from `arange`, and keep `grid_sample`."""

    def forward(self, x, theta):
        rows = (2 * torch.arange(x.shape[2]).float() + 1) / x.shape[2] - 1
        columns = (2 * torch.arange(x.shape[3]).float() + 1) / x.shape[3] - 1
        across, down, shift = theta[:, None, None].unbind(4)
        grid = across * columns[:, None] + down * rows[:, None, None] + shift
        return torch.nn.functional.grid_sample(x, grid, align_corners=False)


case = Case(
    Warp,
    inputs={"x": "float32[batch, 3, h, w]", "theta": "float32[batch, 2, 3]:-1..1"},
    dims={"batch": (1, 3), "h": (2, 12), "w": (2, 12)},
    example={"batch": 2, "h": 8, "w": 6},
    workarounds=[GridFromArange],
    sources=["https://github.com/pytorch/pytorch/issues/96449"],
)
