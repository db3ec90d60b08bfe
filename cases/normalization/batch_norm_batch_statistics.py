"""Normalise by the batch's own statistics, with `training=True`, in a layer that also keeps running ones."""

import torch

from everyshape import Case


class ByTheBatch(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("variance", torch.ones(3))

    def forward(self, x):
        return torch.nn.functional.batch_norm(x, self.mean, self.variance, training=True, momentum=0.0)


class ByHand(ByTheBatch):
    """Compute the statistics yourself."""

    def forward(self, x):
        centred = x - x.mean(0)
        return centred / (centred.square().mean(0) + 1e-5).sqrt()


case = Case(
    ByTheBatch,
    inputs={"x": "float32[n, 3]"},
    dims={"n": (2, 12)},
    example={"n": 5},
    workarounds=[ByHand],
    sources=["https://github.com/onnx/ir-py/pull/490"],
)
