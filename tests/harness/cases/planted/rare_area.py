"""A branch on a rare residue of the area, which dynamo keeps as a guard."""

import torch

from everyshape import Case


class Model(torch.nn.Module):
    def forward(self, x):
        h, w = x.shape
        if (h * w) % 997 == 411:
            return 2 * x
        return x.relu()


case = Case(Model, inputs={"x": "float32[h, w]"}, dims={"h": (1, 300), "w": (1, 300)})
