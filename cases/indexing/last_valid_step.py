"""Pick each sequence's last valid step with two index tensors, as sequence classifiers do."""

import torch

from everyshape import Case


class LastStep(torch.nn.Module):
    def forward(self, x, lengths):
        return x[torch.arange(x.shape[0]), lengths - 1]


case = Case(
    LastStep,
    inputs={"x": "float32[batch, t, 4]", "lengths": "int64[batch]:1..t"},
    dims={"batch": (1, 6), "t": (1, 24)},
    example={"batch": 2, "t": 6},
)
