"""A power spectrogram from `torch.stft` with complex output, for any batch and length."""

import math

import torch

from everyshape import Case


class Spectrogram(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(16))

    def forward(self, x):
        spectrum = torch.stft(x, n_fft=16, hop_length=8, window=self.window, return_complex=True)
        return (torch.view_as_real(spectrum) ** 2).sum(3)


class FourierConv(Spectrogram):
    """Convolve with windowed cosines and sines, so that no complex tensor appears."""

    def __init__(self):
        super().__init__()
        angles = (torch.arange(9)[:, None] * torch.arange(16) % 16) * (2 * math.pi / 16)
        self.register_buffer("waves", torch.cat([angles.cos(), angles.sin()])[:, None], persistent=False)

    def forward(self, x):
        centred = torch.nn.functional.pad(x[:, None], (8, 8), mode="reflect")
        parts = torch.nn.functional.conv1d(centred, self.waves * self.window, stride=8) ** 2
        return parts[:, :9] + parts[:, 9:]


case = Case(
    Spectrogram,
    inputs={"x": "float32[batch, t]"},
    dims={"batch": (1, 4), "t": (32, 120)},
    example={"batch": 2, "t": 64},
    workarounds=[FourierConv],
    sources=["https://github.com/pytorch/pytorch/issues/148687"],
)
