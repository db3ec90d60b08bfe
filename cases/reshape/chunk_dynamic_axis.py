"""`chunk` a dynamic axis into three and sum each piece. At some lengths torch returns fewer than three
pieces.
"""

import torch

from everyshape import Case


class SumThirds(torch.nn.Module):
    def forward(self, x):
        sums = [piece.sum(1) for piece in torch.chunk(x, 3, dim=1)]
        return torch.stack(sums, dim=1)


class MembershipMatrix(torch.nn.Module):
    """Make the pieces an axis instead of a list: multiply by a matrix that marks each piece's steps."""

    def forward(self, x):
        length = x.shape[1]
        size = (length + 2) // 3
        starts = torch.arange((length + size - 1) // size) * size
        offsets = torch.arange(length) - starts[:, None]
        return ((offsets >= 0) & (offsets < size)).float() @ x


case = Case(
    SumThirds,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 12},
    workarounds=[MembershipMatrix],
    sources=["https://github.com/pytorch/pytorch/issues/134663"],
)
