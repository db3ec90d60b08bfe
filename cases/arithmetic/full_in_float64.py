"""Fill a float64 tensor with a number that float32 cannot hold."""

import torch

from everyshape import Case


class AddATenth(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("tenth", torch.tensor([0.1], dtype=torch.float64))

    def forward(self, x):
        return x + torch.full_like(x, 0.1)


class FromABuffer(AddATenth):
    """Keep the number in a float64 buffer."""

    def forward(self, x):
        return x + self.tenth


case = Case(
    AddATenth,
    inputs={"x": "float64[n]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[FromABuffer],
)
