"""Cut a dynamic axis into three with `tensor_split`, whose first pieces take what is left over."""

import torch

from everyshape import Case, workarounds


class ThreeSums(torch.nn.Module):
    def forward(self, x):
        return torch.stack([piece.sum(0) for piece in torch.tensor_split(x, 3)])


class SumByMask(torch.nn.Module):
    """Work out each element's piece from the length, and sum under that mask."""

    def forward(self, x):
        pieces, count = torch.arange(3), torch.ones_like(x, dtype=torch.int64).sum()
        ends = workarounds.floor_divide(count + 2 - pieces, 3).cumsum(0)
        piece_of = (torch.arange(x.shape[0])[:, None] >= ends).sum(1)
        return ((piece_of == pieces[:, None]).float() * x).sum(1)


case = Case(
    ThreeSums,
    inputs={"x": "float32[n]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[SumByMask],
)
