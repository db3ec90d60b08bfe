"""Transpose each sample in a Python loop over the batch, and stack the results."""

import torch

from everyshape import Case


class LoopOverSamples(torch.nn.Module):
    def forward(self, x):
        return torch.stack([x[sample].transpose(0, 1) for sample in range(x.size(0))])


class WholeBatch(torch.nn.Module):
    """Transpose the whole batch at once: a Python loop is unrolled for the batch size of the example."""

    def forward(self, x):
        return x.transpose(1, 2)


case = Case(
    LoopOverSamples,
    inputs={"x": "float32[batch, 3, 4]"},
    dims={"batch": (1, 16)},
    example={"batch": 2},
    workarounds=[WholeBatch],
)
