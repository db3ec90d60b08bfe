"""Cut a signal of varying length into overlapping frames with `Tensor.unfold`."""

import torch

from everyshape import Case, workarounds


class Frames(torch.nn.Module):
    def forward(self, x):
        return x.unfold(dimension=1, size=5, step=3)


class SlidingWindows(torch.nn.Module):
    """Call `workarounds.sliding_windows`, which counts the frames inside the graph."""

    def forward(self, x):
        return workarounds.sliding_windows(x, dimension=1, size=5, step=3)


case = Case(
    Frames,
    inputs={"x": "float32[batch, t]"},
    dims={"batch": (1, 4), "t": (5, 60)},
    example={"batch": 2, "t": 20},
    workarounds=[SlidingWindows],
    sources=["https://github.com/pytorch/pytorch/issues/57086"],
)
