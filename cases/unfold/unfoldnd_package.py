"""Take sliding windows over a varying number of frames with unfoldNd, which builds one-hot kernels
in `forward`."""

import torch
import unfoldNd

from everyshape import Case, workarounds


class UnfoldFrames(torch.nn.Module):
    def forward(self, x):
        return unfoldNd.unfoldNd(x, kernel_size=3, stride=2, padding=1)


class GatherFrames(torch.nn.Module):
    """Call `workarounds.unfold`, which takes the same arguments and needs no kernel."""

    def forward(self, x):
        return workarounds.unfold(x, kernel_size=3, stride=2, padding=1)


case = Case(
    UnfoldFrames,
    inputs={"x": "float32[batch, 4, frames]"},
    dims={"batch": (1, 4), "frames": (1, 60)},
    example={"batch": 2, "frames": 12},
    workarounds=[GatherFrames],
    requires=["unfoldNd"],
    sources=["https://github.com/f-dangel/unfoldNd/issues/36"],
)
