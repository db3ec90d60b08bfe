"""Shift a ring of samples with one circular `pad`, whose first amount is negative and crops."""

import torch

from everyshape import Case


class DropAndWrap(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.pad(x, (-1, 1), mode="circular")


class CropFirst(torch.nn.Module):
    """Crop with a slice, and pad what is left."""

    def forward(self, x):
        kept = x[:, :, 1:]
        return torch.cat([kept, kept[:, :, :1]], 2)


case = Case(
    DropAndWrap,
    inputs={"x": "float32[1, 2, n]"},
    dims={"n": (3, 12)},
    example={"n": 5},
    workarounds=[CropFirst],
)
