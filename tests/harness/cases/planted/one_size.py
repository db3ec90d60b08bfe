"""Eager accepts one size only of a dim that is declared dynamic."""

import torch

from everyshape import Case


class Model(torch.nn.Module):
    def forward(self, x):
        return x.reshape(2, 3)


case = Case(Model, inputs={"x": "float32[n]"}, dims={"n": (1, 8)})
