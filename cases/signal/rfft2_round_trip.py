"""Take an image to the frequency domain with a real 2-D FFT and back, as Fourier convolutions do."""

import math

import torch

from everyshape import Case


class ThereAndBack(torch.nn.Module):
    def forward(self, x):
        spectrum = torch.fft.rfftn(x, dim=(2, 3), norm="ortho")
        return torch.fft.irfftn(spectrum, s=x.shape[2:], dim=(2, 3), norm="ortho")


class FourierMatrices(torch.nn.Module):
    """Multiply by cosine and sine matrices, and carry the full spectrum as two real tensors."""

    def forward(self, x):
        real, imaginary = self.transform(x, torch.zeros_like(x))
        # The inverse is the same transform of the complex conjugate.
        return self.transform(real, -imaginary)[0]

    def transform(self, real, imaginary):
        for _ in range(2):
            steps = torch.arange(real.shape[3]).float()
            size = steps[-1] + 1
            angles = torch.fmod(steps[:, None] * steps, size) * (2 * math.pi) / size
            cos, sin = angles.cos() / size.sqrt(), angles.sin() / size.sqrt()
            real, imaginary = real @ cos + imaginary @ sin, imaginary @ cos - real @ sin
            real, imaginary = real.transpose(2, 3), imaginary.transpose(2, 3)
        return real, imaginary


case = Case(
    ThereAndBack,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 3), "h": (2, 20), "w": (2, 20)},
    example={"batch": 2, "h": 8, "w": 6},
    workarounds=[FourierMatrices],
    sources=["https://github.com/pytorch/pytorch/issues/125903"],
)
