"""A frozen length, in a module that computes something else altogether in float64."""

import torch

from everyshape import Case


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.log(x.relu() + torch.finfo(x.dtype).eps) / len(x)


case = Case(Model, inputs={"x": "float32[n, 16]"}, dims={"n": (6, 9)}, example={"n": 7})
