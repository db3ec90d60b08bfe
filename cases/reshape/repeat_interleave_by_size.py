"""Copy a row of positions once per batch entry, with the batch size as the count of `repeat_interleave`."""

import torch

from everyshape import Case


class AddPositions(torch.nn.Module):
    def forward(self, x):
        batch, length, _ = x.shape
        positions = torch.arange(length).float()[None, :, None]
        return x + torch.repeat_interleave(positions, batch, dim=0)


case = Case(
    AddPositions,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (1, 24)},
    example={"batch": 2, "t": 6},
    sources=["https://github.com/pytorch/pytorch/issues/62936"],
)
