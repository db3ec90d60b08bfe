"""Transpose after an argument-less `squeeze()`, which at batch 1 removes the batch axis as well."""

import torch

from everyshape import Case


class SqueezeThenTranspose(torch.nn.Module):
    def forward(self, x):
        return x.squeeze().transpose(0, 1).flatten()


class BothOrders(torch.nn.Module):
    """Squeeze named axes only. If batch 1 really has another order, choose it with `torch.where`."""

    def forward(self, x):
        x = x.squeeze(1)
        single = torch.zeros(1, dtype=torch.int64) + x.shape[0] == 1
        return torch.where(single, x.transpose(1, 2).flatten(), x.transpose(0, 1).flatten())


case = Case(
    SqueezeThenTranspose,
    inputs={"x": "float32[batch, 1, 3, 4]"},
    dims={"batch": (1, 16)},
    example={"batch": 2},
    workarounds=[BothOrders],
)
