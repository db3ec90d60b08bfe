"""Average pairs of frames, and repeat the last frame first if their number is odd."""

import torch

from everyshape import Case


class HalveFrameRate(torch.nn.Module):
    def forward(self, x):
        if x.shape[1] % 2 == 1:
            x = torch.cat([x, x[:, -1:]], dim=1)
        batch, frames, channels = x.shape
        return x.reshape(batch, frames // 2, 2, channels).mean(2)


class AlwaysRepeat(torch.nn.Module):
    """Always append the frame, and let pooling drop it where it is not needed."""

    def forward(self, x):
        x = torch.cat([x, x[:, -1:]], dim=1)
        return torch.nn.functional.avg_pool1d(x.transpose(1, 2), 2).transpose(1, 2)


case = Case(
    HalveFrameRate,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (2, 40)},
    example={"batch": 2, "t": 12},
    workarounds=[AlwaysRepeat],
    sources=["https://github.com/k2-fsa/icefall/pull/965"],
)
