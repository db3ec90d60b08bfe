"""Global average pooling written as `avg_pool2d` with a window of `int(height)` by `int(width)`."""

import torch

from everyshape import Case


class PoolWholeImage(torch.nn.Module):
    def forward(self, x):
        height, width = int(x.shape[2]), int(x.shape[3])
        return torch.nn.functional.avg_pool2d(x.abs(), kernel_size=(height, width))


class Mean(torch.nn.Module):
    """Take the `mean` over height and width, which needs no window."""

    def forward(self, x):
        return x.abs().mean((2, 3), keepdim=True)


case = Case(
    PoolWholeImage,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 3), "h": (4, 40), "w": (4, 40)},
    example={"batch": 2, "h": 8, "w": 6},
    workarounds=[Mean],
    sources=["https://github.com/pytorch/pytorch/issues/39323"],
)
