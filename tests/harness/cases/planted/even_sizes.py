"""Eager rejects odd sizes, and leaves one input unused."""

import torch

from everyshape import Case


class Model(torch.nn.Module):
    def forward(self, x, unused):
        return {"pairs": x.reshape(-1, 2), "positive": x > 0}


case = Case(Model, inputs={"x": "float32[n]", "unused": "int64[n]"}, dims={"n": (1, 20)})
