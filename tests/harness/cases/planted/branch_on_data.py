"""The dynamo exporter wraps its refusal of this in boilerplate."""

import torch

from everyshape import Case


class Model(torch.nn.Module):
    def forward(self, x):
        return x + 1 if x.sum() > 0 else x - 1


case = Case(Model, inputs={"x": "float32[n]"}, dims={"n": (2, 8)})
