"""Step a `GRUCell` through time in a Python `for` loop."""

import torch

from everyshape import Case


class StepByStep(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.GRUCell(4, 5)

    def forward(self, x):
        state = x.new_zeros(x.shape[0], 5)
        for step in range(x.shape[1]):
            state = self.cell(x[:, step], state)
        return state


class WholeSequence(StepByStep):
    """Hand the cell's weights to the GRU operator, which loops inside the graph."""

    def forward(self, x):
        weights = [self.cell.weight_ih, self.cell.weight_hh, self.cell.bias_ih, self.cell.bias_hh]
        start = x.new_zeros(1, x.shape[0], 5)
        _, state = torch.gru(
            x,
            start,
            weights,
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=False,
            bidirectional=False,
            batch_first=True,
        )
        return state[0]


case = Case(
    StepByStep,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (1, 24)},
    example={"batch": 2, "t": 3},
    workarounds=[WholeSequence],
)
