"""DeepLabV3's image pooling: the global mean is resized to a feature map whose sides are
floor((h - 1) / 2) + 1, and added to it."""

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
        return features + torch.nn.functional.interpolate(pooled, features.shape[2:], mode="nearest")


class BroadcastMean(ResizePooled):
    """Pool with `mean` and add the 1x1 map as it is: broadcasting gives the same values as resizing it."""

    def forward(self, x):
        features = self.reduce(torch.nn.functional.max_pool2d(self.stem(x), 3, 2, 1))
        return features + features.mean((2, 3), keepdim=True)


class BroadcastPooled(ResizePooled):
    """Keep the pooling layer and drop only the resize. ORTModule gets that layer's gradient wrong."""

    def forward(self, x):
        features = self.reduce(torch.nn.functional.max_pool2d(self.stem(x), 3, 2, 1))
        return features + torch.nn.functional.adaptive_avg_pool2d(features, 1)


case = Case(
    ResizePooled,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 2), "h": (5, 18), "w": (5, 18)},
    example={"batch": 2, "h": 16, "w": 12},
    workarounds=[BroadcastMean, BroadcastPooled],
)
