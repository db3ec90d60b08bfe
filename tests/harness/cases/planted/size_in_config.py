"""One special size, which stands in a configuration object and is compared as a plain integer."""

import types

import torch

from everyshape import Case


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.config = types.SimpleNamespace(windows={"global": 2719})

    def forward(self, x):
        return 2 * x if len(x) == self.config.windows["global"] else x.relu()


case = Case(Model, inputs={"x": "float32[n]"}, dims={"n": (1, 9000)})
