"""Lay a square number of patch tokens out as an image, with the side from `int(math.sqrt(n))`."""

import math

import torch

from everyshape import Case


class TokensToImage(torch.nn.Module):
    def forward(self, tokens):
        side = int(math.sqrt(tokens.shape[1]))
        return tokens.reshape(tokens.shape[0], side, side, 4)


class RootInTheGraph(torch.nn.Module):
    """Take the root with tensor operations, and index with the result."""

    def forward(self, tokens):
        count = torch.arange(tokens.shape[1])[-1] + 1
        side = count.float().sqrt().round().long()
        steps = torch.arange(side)
        return tokens[:, steps[:, None] * side + steps]


case = Case(
    TokensToImage,
    inputs={"tokens": "float32[batch, side*side, 4]"},
    dims={"batch": (1, 4), "side": (1, 12)},
    example={"batch": 2, "side": 5},
    workarounds=[RootInTheGraph],
)
