"""Take each box's best score and class with `max(dim)`, where there may be no boxes."""

import torch

from everyshape import Case


class BestClass(torch.nn.Module):
    def forward(self, scores):
        best, label = scores.max(dim=-1)
        return best, label


case = Case(
    BestClass,
    inputs={"scores": "float32[n, 4]"},
    dims={"n": (0, 40)},
    example={"n": 5},
    sources=["https://github.com/microsoft/onnxruntime/issues/7563"],
)
