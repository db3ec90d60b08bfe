"""Root-mean-square normalization written out with `rsqrt`, as in Llama."""

import torch

from everyshape import Case


class RmsNorm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.randn(8))

    def forward(self, x):
        return self.gain * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


case = Case(
    RmsNorm,
    inputs={"x": "float32[batch, t, 8]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 12},
)
