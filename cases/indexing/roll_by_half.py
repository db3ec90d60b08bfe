"""Roll an axis by half of its own length, as `fftshift` does."""

import torch

from everyshape import Case


class RollByHalf(torch.nn.Module):
    def forward(self, x):
        return x.roll(shifts=x.shape[1] // 2, dims=1)


class JoinSlices(torch.nn.Module):
    """Swap the two parts with slices and `cat`."""

    def forward(self, x):
        cut = x.shape[1] - x.shape[1] // 2
        return torch.cat([x[:, cut:], x[:, :cut]], dim=1)


case = Case(
    RollByHalf,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (2, 40)},
    example={"batch": 2, "t": 12},
    workarounds=[JoinSlices],
    sources=["https://github.com/pytorch/pytorch/issues/128324"],
)
