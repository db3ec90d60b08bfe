"""An LSTM over a batch that may be empty, such as the text lines found on a blank page."""

import torch

from everyshape import Case


class ReadLines(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(4, 5, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0]


class AddSpareRow(ReadLines):
    """Append one row of zeros to the batch, and cut it off the result."""

    def forward(self, x):
        spare = x.new_zeros(1, x.shape[1], x.shape[2])
        return self.lstm(torch.cat([x, spare]))[0][:-1]


case = Case(
    ReadLines,
    inputs={"x": "float32[batch, 3, 4]"},
    dims={"batch": (0, 8)},
    example={"batch": 2},
    workarounds=[AddSpareRow],
)
