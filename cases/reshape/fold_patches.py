"""Cut an image into 2x2 patches, and `fold` them back into an image of the same dynamic size."""

import torch

from everyshape import Case, workarounds


class CutAndFold(torch.nn.Module):
    def forward(self, x):
        patches = torch.nn.functional.unfold(x, kernel_size=2, stride=2)
        return torch.nn.functional.fold(patches, output_size=x.shape[2:], kernel_size=2, stride=2)


class LibraryFold(torch.nn.Module):
    """Use `workarounds.fold`, which needs no Col2Im operator."""

    def forward(self, x):
        patches = torch.nn.functional.unfold(x, kernel_size=2, stride=2)
        return workarounds.fold(patches, output_size=x.shape[2:], kernel_size=2, stride=2)


case = Case(
    CutAndFold,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 3), "h": (4, 24), "w": (4, 24)},
    example={"batch": 2, "h": 8, "w": 6},
    workarounds=[LibraryFold],
    sources=["https://github.com/pytorch/pytorch/issues/105134"],
)
