"""Apply one predicted 1x1 filter for each detected instance: the number of filters varies, their
size does not."""

import torch

from everyshape import Case


class InstanceMasks(torch.nn.Module):
    def forward(self, filters, features):
        return torch.nn.functional.conv2d(features, filters[:, :, None, None]).sigmoid()


case = Case(
    InstanceMasks,
    inputs={"filters": "float32[n, 4]", "features": "float32[1, 4, h, w]"},
    dims={"n": (1, 6), "h": (1, 8), "w": (1, 8)},
    example={"n": 3, "h": 6, "w": 5},
)
