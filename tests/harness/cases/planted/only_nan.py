"""Any export agrees with this."""

import torch

from everyshape import Case


class Model(torch.nn.Module):
    def forward(self, x):
        return x * float("nan")


case = Case(Model, inputs={"x": "float32[n]"}, dims={"n": (1, 8)})
