"""Run an LSTM over unsorted sequences of different lengths with `pack_padded_sequence`, and sum its
outputs.
"""

import torch

from everyshape import Case


class PackedLstm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(4, 5, batch_first=True)

    def forward(self, x, lengths):
        rnn = torch.nn.utils.rnn
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        states, _ = self.lstm(packed)
        padded, _ = rnn.pad_packed_sequence(states, batch_first=True)
        return padded.sum(1)


class MaskInsteadOfPacking(PackedLstm):
    """Run on the padded batch and zero the steps past each length. This suits a one-way LSTM only."""

    def forward(self, x, lengths):
        states, _ = self.lstm(x)
        valid = torch.arange(x.shape[1]) < lengths[:, None]
        return (states * valid[:, :, None].float()).sum(1)


case = Case(
    PackedLstm,
    inputs={"x": "float32[batch, 6, 4]", "lengths": "int64[batch]:1..6"},
    dims={"batch": (1, 12)},
    example={"batch": 3},
    workarounds=[MaskInsteadOfPacking],
    sources=["https://github.com/microsoft/onnxruntime/issues/11830"],
)
