"""Batched dot products through `einsum`, where the batch or the summed axis may be empty."""

import torch

from everyshape import Case


class Similarity(torch.nn.Module):
    def forward(self, left, right):
        return torch.einsum("bik,bjk->bij", left, right)


class Matmul(torch.nn.Module):
    """Write the product with `matmul` and `transpose`."""

    def forward(self, left, right):
        return left @ right.transpose(1, 2)


case = Case(
    Similarity,
    inputs={"left": "float32[batch, 3, k]", "right": "float32[batch, 5, k]"},
    dims={"batch": (0, 3), "k": (0, 6)},
    example={"batch": 2, "k": 4},
    workarounds=[Matmul],
)
