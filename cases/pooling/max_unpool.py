"""Put each pooled maximum back where it came from with `max_unpool2d`, as SegNet and ENet do."""

import torch

from everyshape import Case


class PoolThenUnpool(torch.nn.Module):
    def forward(self, x):
        peaks, places = torch.nn.functional.max_pool2d(x, 2, return_indices=True)
        return torch.nn.functional.max_unpool2d(peaks, places, 2)


class ScatterPeaks(torch.nn.Module):
    """`scatter` the maxima into a flattened image of zeros."""

    def forward(self, x):
        peaks, places = torch.nn.functional.max_pool2d(x, 2, return_indices=True)
        blank = torch.zeros_like(x).flatten(2)
        return blank.scatter(2, places.flatten(2), peaks.flatten(2)).reshape(x.shape)


case = Case(
    PoolThenUnpool,
    inputs={"x": "float32[batch, 3, 2*h, 2*w]"},
    dims={"batch": (1, 3), "h": (1, 10), "w": (1, 10)},
    example={"batch": 2, "h": 4, "w": 3},
    workarounds=[ScatterPeaks],
    sources=[
        "https://github.com/pytorch/pytorch/issues/25088",
        "https://github.com/pytorch/pytorch/issues/85388",
    ],
)
