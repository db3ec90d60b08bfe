"""Cut overlapping windows out of a transposed tensor with `as_strided`, as Longformer's attention does."""

import torch

from everyshape import Case


class StridedWindows(torch.nn.Module):
    def forward(self, x):
        channels = x.transpose(1, 2)
        batch, channel, step = channels.stride()
        return channels.as_strided((x.shape[0], 3, 3, 4), (batch, channel, 2 * step, step)) * 1.5


class ContiguousFirst(torch.nn.Module):
    """Call `contiguous` before reading the strides, since the graph lays every tensor out that way."""

    def forward(self, x):
        channels = x.transpose(1, 2).contiguous()
        batch, channel, step = channels.stride()
        return channels.as_strided((x.shape[0], 3, 3, 4), (batch, channel, 2 * step, step)) * 1.5


case = Case(
    StridedWindows,
    inputs={"x": "float32[batch, 8, 3]"},
    dims={"batch": (1, 8)},
    example={"batch": 2},
    workarounds=[ContiguousFirst],
)
