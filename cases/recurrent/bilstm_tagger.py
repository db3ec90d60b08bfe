"""A bidirectional `nn.LSTM` with a linear layer on every step, as in tagging and text recognition."""

import torch

from everyshape import Case


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(4, 5, batch_first=True, bidirectional=True)
        self.head = torch.nn.Linear(10, 3)

    def forward(self, x):
        states, _ = self.lstm(x)
        return self.head(states)


case = Case(
    Tagger,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (1, 24)},
    example={"batch": 2, "t": 6},
)
