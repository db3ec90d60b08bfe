"""`cosine_similarity` to a flat signal, given as one value that broadcasts along the compared axis."""

import torch

from everyshape import Case


class Flatness(torch.nn.Module):
    def forward(self, x, level):
        return torch.nn.functional.cosine_similarity(x, level, dim=1)


class ExpandFirst(torch.nn.Module):
    """Expand both operands to one shape first."""

    def forward(self, x, level):
        return torch.nn.functional.cosine_similarity(x, level.expand_as(x), dim=1)


case = Case(
    Flatness,
    inputs={"x": "float32[2, n]:0.5..2", "level": "float32[2, 1]:0.5..2"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[ExpandFirst],
)
