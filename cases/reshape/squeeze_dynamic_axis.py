"""`squeeze` an axis whose size varies. torch drops it only when it is 1, so the output's rank varies too."""

import torch

from everyshape import Case


class SqueezeChannels(torch.nn.Module):
    def forward(self, x):
        return 2 * torch.squeeze(x, dim=1)


case = Case(
    SqueezeChannels,
    inputs={"x": "float32[batch, c, 5]"},
    dims={"batch": (1, 4), "c": (1, 12)},
    example={"batch": 2, "c": 3},
    sources=["https://github.com/pytorch/pytorch/issues/36796"],
)
