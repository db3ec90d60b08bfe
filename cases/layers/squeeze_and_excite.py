"""A MobileNet block: a depthwise convolution, then channel gates from `AdaptiveAvgPool2d(1)`."""

import torch

from everyshape import Case


class GatedDepthwise(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.depthwise = torch.nn.Conv2d(4, 4, kernel_size=3, padding=1, groups=4)
        self.gate = torch.nn.Sequential(
            torch.nn.AdaptiveAvgPool2d(1), torch.nn.Conv2d(4, 4, kernel_size=1), torch.nn.Sigmoid()
        )

    def forward(self, x):
        x = torch.nn.functional.hardswish(self.depthwise(x))
        return x * self.gate(x)


case = Case(
    GatedDepthwise,
    inputs={"x": "float32[batch, 4, h, w]"},
    dims={"batch": (1, 3), "h": (1, 10), "w": (1, 12)},
    example={"batch": 2, "h": 8, "w": 6},
)
