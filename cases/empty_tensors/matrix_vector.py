"""Score each row of a matrix against a vector, where there may be no rows."""

import torch

from everyshape import Case


class ScoreRows(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.direction = torch.nn.Parameter(torch.randn(4))

    def forward(self, x):
        return torch.matmul(x, self.direction)


case = Case(
    ScoreRows,
    inputs={"x": "float32[n, 4]"},
    dims={"n": (0, 40)},
    example={"n": 5},
    sources=["https://github.com/microsoft/onnxruntime/issues/11895"],
)
