"""A correct export, whose rounding errors are large beside its result."""

import torch

from everyshape import Case


class Model(torch.nn.Module):
    def forward(self, x):
        return x.sum()


case = Case(Model, inputs={"x": "float32[n, 64]"}, dims={"n": (1, 600)})
