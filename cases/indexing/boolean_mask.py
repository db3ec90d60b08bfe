"""Keep the boxes whose score passes a threshold, so that the output's size depends on the values."""

import torch

from everyshape import Case


class KeepConfident(torch.nn.Module):
    def forward(self, boxes, scores):
        keep = scores > 0.5
        return boxes[keep], scores[keep]


case = Case(
    KeepConfident,
    inputs={"boxes": "float32[n, 4]", "scores": "float32[n]:0..1"},
    dims={"n": (1, 64)},
    example={"n": 12},
)
