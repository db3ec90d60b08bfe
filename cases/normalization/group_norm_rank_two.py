"""`GroupNorm` on a batch of plain feature vectors, with no spatial axis."""

import torch

from everyshape import Case


class NormalizeFeatures(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.GroupNorm(num_groups=2, num_channels=16)

    def forward(self, x):
        return self.norm(x)


case = Case(
    NormalizeFeatures,
    inputs={"x": "float32[batch, 16]"},
    dims={"batch": (1, 16)},
    example={"batch": 3},
    sources=["https://github.com/pytorch/pytorch/issues/121612"],
)
