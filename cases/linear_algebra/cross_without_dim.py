"""Surface normals from `torch.cross` with no `dim`. It takes the first axis of size 3, which may be the
batch."""

import torch

from everyshape import Case


class Normals(torch.nn.Module):
    def forward(self, u, v):
        return torch.cross(u, v)


class ChooseTheAxis(torch.nn.Module):
    """Pass `dim=1`, which is nearly always what was meant. This keeps torch's answer for a batch of 3 too."""

    def forward(self, u, v):
        rows = torch.arange(u.shape[0])
        count = torch.ones_like(rows).sum()
        second, third = (rows + 1) % count, (rows + 2) % count
        down = u[second] * v[third] - u[third] * v[second]
        return torch.where(count == 3, down, torch.cross(u, v, dim=1))


case = Case(
    Normals,
    inputs={"u": "float32[n, 3]", "v": "float32[n, 3]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[ChooseTheAxis],
)
