"""Reshape a list of detections that may be empty. To ONNX, a 0 in a shape can mean "copy this axis", and a
-1 beside it has no single answer.
"""

import torch

from everyshape import Case


class RegroupCorners(torch.nn.Module):
    def forward(self, x):
        batch, count, _ = x.shape
        corners = x.reshape(batch, count, 2, 4)
        return 2 * corners.flatten(2)


class NameEverySize(torch.nn.Module):
    """Write out every size in `reshape`, instead of using `flatten` or -1."""

    def forward(self, x):
        batch, count, _ = x.shape
        corners = x.reshape(batch, count, 2, 4)
        return 2 * corners.reshape(batch, count, 8)


case = Case(
    RegroupCorners,
    inputs={"x": "float32[batch, n, 8]"},
    dims={"batch": (1, 4), "n": (0, 30)},
    example={"batch": 2, "n": 5},
    workarounds=[NameEverySize],
    sources=["https://github.com/open-mmlab/mmdeploy/issues/2695"],
)
