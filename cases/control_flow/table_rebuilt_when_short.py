"""Keep a table of position values, and compute a longer one only for inputs that outgrow it."""

import torch

from everyshape import Case, Workaround


class CachedPositions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", self.positions(16), persistent=False)

    def positions(self, length):
        return (torch.arange(length).float() * 0.1).sin()

    def forward(self, x):
        length = x.shape[1]
        table = self.positions(length) if length > 16 else self.table
        return x + table[:length]


case = Case(
    CachedPositions,
    inputs={"x": "float32[batch, t]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 12},
    workarounds=[Workaround("export_longer_than_the_table", example={"t": 24})],
    sources=["https://github.com/neuralmagic/sparseml/pull/1826"],
)
