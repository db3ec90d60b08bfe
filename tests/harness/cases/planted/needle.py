"""A branch that 21 shapes in 90,000 take, and that is tested only inside another."""

import torch

from everyshape import Case


class Model(torch.nn.Module):
    def forward(self, x):
        h, w = x.shape
        if h > 150 and w == h - 31 and h % 7 == 3:
            return 2 * x
        return x.relu()


case = Case(Model, inputs={"x": "float32[h, w]"}, dims={"h": (1, 300), "w": (1, 300)})
