"""Resize the global mean of a strided feature map back to that map's size with `bilinear`, and add it."""

import torch

from everyshape import Case


class ResizePooled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = torch.nn.Conv2d(3, 4, 3, padding=1)
        self.reduce = torch.nn.Conv2d(4, 4, 3, stride=2, padding=1)

    def forward(self, x):
        features = self.reduce(torch.nn.functional.max_pool2d(self.stem(x), 3, 2, 1))
        pooled = torch.nn.functional.adaptive_avg_pool2d(features, 1)
        return features + torch.nn.functional.interpolate(
            pooled, features.shape[2:], mode="bilinear", align_corners=False
        )


class BroadcastMean(ResizePooled):
    """Pool with `mean` and add the 1x1 map as it is: broadcasting gives the same values as resizing it."""

    def forward(self, x):
        features = self.reduce(torch.nn.functional.max_pool2d(self.stem(x), 3, 2, 1))
        return features + features.mean((2, 3), keepdim=True)


case = Case(
    ResizePooled,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 2), "h": (5, 18), "w": (5, 18)},
    example={"batch": 2, "h": 16, "w": 12},
    workarounds=[BroadcastMean],
)
