"""Undo a strided convolution with a transposed one, and pass `output_size=` to get odd and even lengths
back.
"""

import torch

from everyshape import Case


class DownThenUp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.down = torch.nn.Conv1d(3, 4, kernel_size=3, stride=2, padding=1)
        self.up = torch.nn.ConvTranspose1d(4, 3, kernel_size=3, stride=2, padding=1)

    def forward(self, x):
        return self.up(self.down(x), output_size=[x.shape[2]])


class LongestThenCrop(DownThenUp):
    """Fix `output_padding` at `stride - 1`, and slice the result to the wanted length."""

    def forward(self, x):
        longest = torch.nn.functional.conv_transpose1d(
            self.down(x), self.up.weight, self.up.bias, stride=2, padding=1, output_padding=1
        )
        return longest[:, :, : x.shape[2]]


case = Case(
    DownThenUp,
    inputs={"x": "float32[batch, 3, t]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 12},
    workarounds=[LongestThenCrop],
)
