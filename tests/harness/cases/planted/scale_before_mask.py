"""A frozen scale, ahead of a mask value that dwarfs the error."""

import torch

from everyshape import Case


class Model(torch.nn.Module):
    def forward(self, x):
        length = x.shape[0]
        future = torch.arange(length).unsqueeze(0) > torch.arange(length).unsqueeze(1)
        return (x / float(length)).masked_fill(future, -1e9)


case = Case(Model, inputs={"x": "float32[t, t]"}, dims={"t": (2, 12)})
