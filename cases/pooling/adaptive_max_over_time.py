"""Take each channel's maximum over a sequence by adaptive max pooling to one element, as text CNNs do."""

import torch

from everyshape import Case


class MaxOverTime(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.adaptive_max_pool1d(x, 1)


case = Case(
    MaxOverTime,
    inputs={"x": "float32[batch, 3, t]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 12},
    sources=["https://github.com/onnx/onnx/issues/3452"],
)
