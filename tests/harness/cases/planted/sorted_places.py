"""A right export whose indices may differ from eager's among equal values."""

import torch

from everyshape import Case


class Model(torch.nn.Module):
    def forward(self, x):
        return x.topk(3).indices


case = Case(Model, inputs={"x": "float32[n]"}, dims={"n": (3, 40)}, example={"n": 8})
