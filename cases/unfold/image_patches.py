"""Extract padded, strided and dilated patches from an image of varying size with `F.unfold`."""

import torch

from everyshape import Case, workarounds


class Patches(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.unfold(x, (3, 2), dilation=(1, 2), padding=1, stride=2)


class GatherPatches(torch.nn.Module):
    """Call `workarounds.unfold` with the same arguments."""

    def forward(self, x):
        return workarounds.unfold(x, (3, 2), dilation=(1, 2), padding=1, stride=2)


case = Case(
    Patches,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 2), "h": (1, 14), "w": (1, 14)},
    example={"batch": 2, "h": 9, "w": 7},
    workarounds=[GatherPatches],
)
