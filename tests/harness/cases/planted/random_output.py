"""No export can agree with this."""

import torch

from everyshape import Case


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.dropout(x, 0.5, True)


case = Case(Model, inputs={"x": "float32[n]"}, dims={"n": (1, 8)})
