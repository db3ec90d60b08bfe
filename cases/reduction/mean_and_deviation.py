"""Statistics pooling, as in speaker models. The unbiased deviation divides by one less than the dynamic
length.
"""

import torch

from everyshape import Case


class StatisticsPool(torch.nn.Module):
    def forward(self, x):
        return torch.cat([x.mean(2), x.std(2)], dim=1)


case = Case(
    StatisticsPool,
    inputs={"x": "float32[batch, 3, t]"},
    dims={"batch": (1, 4), "t": (2, 64)},
    example={"batch": 2, "t": 12},
)
