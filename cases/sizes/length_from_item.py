"""Sum durations into an output length and take it out of its tensor with `item()`, as speech synthesis
does.
"""

import torch

from everyshape import Case


class LengthAsInt(torch.nn.Module):
    def forward(self, x):
        durations = 2 * torch.ones_like(x)
        frames = int(durations.sum(1).max().item())
        return torch.arange(frames) * x.mean(1, keepdim=True)


class LengthAsTensor(torch.nn.Module):
    """Give `arange` the tensor, without `item()` or `int()`."""

    def forward(self, x):
        durations = 2 * torch.ones_like(x)
        frames = durations.sum(1).max().long()
        return torch.arange(frames) * x.mean(1, keepdim=True)


case = Case(
    LengthAsInt,
    inputs={"x": "float32[batch, t]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 6},
    workarounds=[LengthAsTensor],
    sources=["https://github.com/idiap/coqui-ai-TTS/pull/390"],
)
