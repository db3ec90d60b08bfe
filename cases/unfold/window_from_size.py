"""Use `F.unfold` with a window as tall as the input, so that the kernel size itself is dynamic."""

import torch

from everyshape import Case, workarounds


class FullHeightWindows(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.unfold(x, (x.shape[2], 3))


class GatherWindows(torch.nn.Module):
    """Call `workarounds.unfold`, whose kernel size may come from a shape."""

    def forward(self, x):
        return workarounds.unfold(x, (x.shape[2], 3))


case = Case(
    FullHeightWindows,
    inputs={"x": "float32[batch, 2, bands, frames]"},
    dims={"batch": (1, 2), "bands": (1, 8), "frames": (3, 24)},
    example={"batch": 2, "bands": 5, "frames": 12},
    workarounds=[GatherWindows],
)
