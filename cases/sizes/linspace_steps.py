"""Add coordinates from -1 to 1 with `linspace`, one per element, down to a single element."""

import torch

from everyshape import Case


class AddCoordinates(torch.nn.Module):
    def forward(self, x):
        return x + torch.linspace(-1, 1, x.shape[1])


class ScaledArange(torch.nn.Module):
    """Scale an `arange`, and keep its divisor at 1 or more."""

    def forward(self, x):
        steps = torch.arange(x.shape[1]).float()
        return x + (2 * steps / steps[-1].clamp(min=1.0) - 1)


case = Case(
    AddCoordinates,
    inputs={"x": "float32[batch, t]"},
    dims={"batch": (1, 4), "t": (1, 64)},
    example={"batch": 2, "t": 12},
    workarounds=[ScaledArange],
    sources=["https://github.com/pytorch/pytorch/issues/73559"],
)
