"""`softplus` with a low `threshold`, above which torch returns its input as it is."""

import torch

from everyshape import Case


class EarlySoftplus(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.softplus(x, threshold=1.0)


class ChooseByThreshold(torch.nn.Module):
    """Make the choice with `where`."""

    def forward(self, x):
        return torch.where(x > 1.0, x, torch.nn.functional.softplus(x))


case = Case(
    EarlySoftplus,
    inputs={"x": "float32[n]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[ChooseByThreshold],
)
