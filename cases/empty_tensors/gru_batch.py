"""One GRU step for every tracked object, with its state passed in, on a frame that may have no objects."""

import torch

from everyshape import Case


class UpdateTracks(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = torch.nn.GRU(4, 5)

    def forward(self, x, state):
        return self.gru(x, state)[1]


class AddSpareTrack(UpdateTracks):
    """Append one track of zeros to the input and the state, and cut it off the result."""

    def forward(self, x, state):
        x = torch.cat([x, x.new_zeros(1, 1, 4)], dim=1)
        state = torch.cat([state, state.new_zeros(1, 1, 5)], dim=1)
        return self.gru(x, state)[1][:, :-1]


case = Case(
    UpdateTracks,
    inputs={"x": "float32[1, tracks, 4]", "state": "float32[1, tracks, 5]"},
    dims={"tracks": (0, 8)},
    example={"tracks": 3},
    workarounds=[AddSpareTrack],
)
