"""Cut overlapping frames out of a signal with `as_strided`, reading the row stride from the input."""

import torch

from everyshape import Case


class StridedFrames(torch.nn.Module):
    def forward(self, x):
        batch, length = x.shape
        frames = x.as_strided(size=(batch, length // 2 - 1, 4), stride=(x.stride(0), 2, 1))
        return frames * 1.5


class IndexFrames(torch.nn.Module):
    """Index with a table of positions built from `arange`, so that no stride is read."""

    def forward(self, x):
        starts = torch.arange(x.shape[1] // 2 - 1) * 2
        return x[:, starts[:, None] + torch.arange(4)] * 1.5


case = Case(
    StridedFrames,
    inputs={"x": "float32[batch, t]"},
    dims={"batch": (1, 4), "t": (4, 40)},
    example={"batch": 2, "t": 12},
    workarounds=[IndexFrames],
    sources=["https://github.com/pytorch/pytorch/issues/90607"],
)
