"""A module that crashes by itself at one size, which says nothing about its export."""

import os

import torch

from everyshape import Case


class AbortAtThree(torch.nn.Module):
    def forward(self, x):
        if x.shape[0] == 3:
            os.abort()
        return x * 2


case = Case(AbortAtThree, inputs={"x": "float32[n]"}, dims={"n": (1, 8)}, example={"n": 5})
