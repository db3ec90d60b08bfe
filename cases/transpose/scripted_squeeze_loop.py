"""A scripted loop squeezes and transposes a matrix once for each sample. The squeezed axis is dynamic, so
the rank inside the loop is unknown."""

import torch

from everyshape import Case


@torch.jit.script_if_tracing
def flip_with_squeeze(x):
    y = x.sum(0)
    for _ in range(x.size(0)):
        y = y.squeeze(0).transpose(0, 1)
    return y


class SqueezeInLoop(torch.nn.Module):
    def forward(self, x):
        return flip_with_squeeze(x)


class DropTheSqueeze(torch.nn.Module):
    """Leave out the squeeze, which does nothing here, so that the rank is the same in every pass."""

    def forward(self, x):
        @torch.jit.script_if_tracing
        def flip(x):
            y = x.sum(0)
            for _ in range(x.size(0)):
                y = y.transpose(0, 1)
            return y

        return flip(x)


class NoLoop(torch.nn.Module):
    """Compute what the loop amounts to with tensor operations: dynamo unrolls a Python loop."""

    def forward(self, x):
        y = x.sum(0)
        odd = torch.ones_like(y, dtype=torch.int64) * (x.shape[0] % 2) == 1
        return torch.where(odd, y.transpose(0, 1), y)


case = Case(
    SqueezeInLoop,
    inputs={"x": "float32[batch, n, n]"},
    dims={"batch": (1, 8), "n": (2, 8)},
    example={"batch": 2, "n": 4},
    workarounds=[DropTheSqueeze, NoLoop],
    sources=["https://github.com/pytorch/pytorch/issues/50686"],
)
