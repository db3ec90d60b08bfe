"""A decoding step that appends new tokens to a cache, which starts empty, and attends causally over both."""

import torch

from everyshape import Case


class DecodeStep(torch.nn.Module):
    def forward(self, x, cache):
        keys = torch.cat([cache, x], dim=1)
        positions = torch.arange(x.shape[1]) + cache.shape[1]
        future = positions[:, None] < torch.arange(keys.shape[1])
        weights = (x @ keys.transpose(1, 2)).masked_fill(future, float("-inf")).softmax(2)
        return weights @ keys, keys


case = Case(
    DecodeStep,
    inputs={"x": "float32[batch, n, 4]", "cache": "float32[batch, past, 4]"},
    dims={"batch": (1, 3), "n": (1, 8), "past": (0, 15)},
    example={"batch": 2, "n": 3, "past": 5},
)
