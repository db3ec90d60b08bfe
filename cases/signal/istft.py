"""Turn a varying number of spectrum frames into a waveform with `torch.istft`, as vocoders do."""

import math

import torch

from everyshape import Case


class Synthesize(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(16))

    def forward(self, real, imaginary):
        return torch.istft(torch.complex(real, imaginary), n_fft=16, hop_length=4, window=self.window)


class OverlapAdd(Synthesize):
    """Overlap and add with `conv_transpose1d`, then divide by the summed squares of the window."""

    def __init__(self):
        super().__init__()
        angles = (torch.arange(9)[:, None] * torch.arange(16) % 16) * (2 * math.pi / 16)
        # Every bin but the first and the last also stands for its mirror image.
        shares = torch.tensor([1.0] + [2.0] * 7 + [1.0])[:, None] / 16
        waves = torch.cat([angles.cos() * shares, -angles.sin() * shares])[:, None]
        self.register_buffer("waves", waves * self.window, persistent=False)
        self.register_buffer("squares", self.window[None, None] ** 2, persistent=False)

    def forward(self, real, imaginary):
        summed = torch.nn.functional.conv_transpose1d(
            torch.cat([real, imaginary], dim=1), self.waves, stride=4
        )
        overlap = torch.nn.functional.conv_transpose1d(torch.ones_like(real[:, :1]), self.squares, stride=4)
        return summed[:, 0, 8:-8] / overlap[:, 0, 8:-8]


case = Case(
    Synthesize,
    inputs={"real": "float32[batch, 9, frames]", "imaginary": "float32[batch, 9, frames]"},
    dims={"batch": (1, 3), "frames": (2, 24)},
    example={"batch": 2, "frames": 6},
    workarounds=[OverlapAdd],
    sources=["https://github.com/pytorch/pytorch/issues/65666"],
)
