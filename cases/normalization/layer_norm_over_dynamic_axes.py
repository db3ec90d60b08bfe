"""`layer_norm` over everything but the batch, with `normalized_shape` read from the input."""

import torch

from everyshape import Case


class NormalizeSample(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.layer_norm(x, x.shape[1:])


class MeanAndVariance(torch.nn.Module):
    """Subtract the mean and divide by the deviation yourself, which needs only the axes' numbers."""

    def forward(self, x):
        centred = x - x.mean((1, 2), keepdim=True)
        return centred / ((centred * centred).mean((1, 2), keepdim=True) + 1e-5).sqrt()


case = Case(
    NormalizeSample,
    inputs={"x": "float32[batch, 3, t]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 12},
    workarounds=[MeanAndVariance],
    sources=["https://github.com/pytorch/pytorch/issues/32282"],
)
