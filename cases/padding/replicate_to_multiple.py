"""Repeat an image's last row and column until both sides are multiples of 8, so the amount of padding is
computed from sizes.
"""

import torch

from everyshape import Case


class ReplicateEdges(torch.nn.Module):
    def forward(self, x):
        below, right = [(8 - side % 8) % 8 for side in x.shape[2:]]
        return torch.nn.functional.pad(x, (0, right, 0, below), mode="replicate")


case = Case(
    ReplicateEdges,
    inputs={"x": "float32[1, 3, h, w]"},
    dims={"h": (1, 20), "w": (1, 20)},
    example={"h": 11, "w": 6},
    sources=["https://github.com/microsoft/onnxscript/issues/2539"],
)
