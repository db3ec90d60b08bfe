"""A WaveNet layer: a dilated convolution padded on the left only, with a gated activation."""

import torch

from everyshape import Case


class GatedLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv1d(3, 6, kernel_size=3, dilation=4)

    def forward(self, x):
        signal, gate = self.conv(torch.nn.functional.pad(x, (8, 0))).chunk(2, dim=1)
        return x + signal.tanh() * gate.sigmoid()


case = Case(
    GatedLayer,
    inputs={"x": "float32[batch, 3, t]"},
    dims={"batch": (1, 4), "t": (1, 64)},
    example={"batch": 2, "t": 12},
)
