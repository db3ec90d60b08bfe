"""A correct export that takes many entries from the dynamo exporter's table of operators."""

import torch

from everyshape import Case


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv1d(2, 4, 3, padding=1)
        self.norm = torch.nn.LayerNorm(4)
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x):
        y = self.norm(torch.nn.functional.gelu(self.conv(x)).transpose(1, 2))
        return torch.nn.functional.pad(self.linear(y).softmax(-1), (0, 0, 1, 0), mode="replicate").mean(0)


case = Case(Model, inputs={"x": "float32[2, 2, t]"}, dims={"t": (2, 20)}, example={"t": 7})
