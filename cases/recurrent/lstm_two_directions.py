"""Two LSTMs read a sequence in opposite directions. The second one's output is put back in order with an
index expanded to that output's shape.
"""

import torch

from everyshape import Case


class TwoDirections(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.onward = torch.nn.LSTM(4, 5, batch_first=True)
        self.backward = torch.nn.LSTM(4, 5, batch_first=True)

    def forward(self, x):
        length = x.shape[1]
        mirror = (length - 1 - torch.arange(length))[None, :, None]
        onward, _ = self.onward(x)
        backward, _ = self.backward(x.gather(1, mirror.expand_as(x)))
        return torch.cat([onward, backward.gather(1, mirror.expand_as(backward))], dim=2)


class Flip(TwoDirections):
    """Reverse with `flip`, so that nothing reads the shape of an LSTM's output."""

    def forward(self, x):
        onward, _ = self.onward(x)
        backward, _ = self.backward(x.flip(1))
        return torch.cat([onward, backward.flip(1)], dim=2)


case = Case(
    TwoDirections,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (1, 24)},
    example={"batch": 2, "t": 6},
    workarounds=[Flip],
    sources=[
        "https://github.com/pytorch/pytorch/issues/191855",
        "https://github.com/pytorch/pytorch/pull/193192",
    ],
)
