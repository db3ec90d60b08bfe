"""`repeat_interleave` with no `dim`, which flattens its dynamic input first."""

import torch

from everyshape import Case


class RepeatEach(torch.nn.Module):
    def forward(self, x):
        return torch.repeat_interleave(x, repeats=3)


case = Case(
    RepeatEach,
    inputs={"x": "float32[batch, n]"},
    dims={"batch": (1, 4), "n": (1, 24)},
    example={"batch": 2, "n": 6},
    sources=["https://github.com/pytorch/pytorch/issues/100429"],
)
