"""Small models with a fault that shows only at a far size, on other values or in float16, and right ones like them.

All were written for this benchmark, after patterns in real models. `shows_at` gives an input that shows the fault.
"""

import torch
from torch import nn

WIDTH = 16


def tokens(length: int, scale: float = 1.0, batch: int = 1) -> torch.Tensor:
    return scale * torch.randn(batch, length, WIDTH)


class Base(nn.Module):
    is_float16 = False
    shows_at = None

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)


class ChunksLongInputs(Base):
    """Normalises in chunks of 3,000, as long-form speech models do."""

    shows_at = staticmethod(lambda: tokens(3001))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.linear(x)
        return torch.cat([x[:, i : i + 3000].softmax(1) for i in range(0, x.shape[1], 3000)], 1)


class ScalesPositionsWhenLong(Base):
    """Dynamic rope scaling."""

    shows_at = staticmethod(lambda: tokens(4097))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(x.shape[1]).float()
        if x.shape[1] > 4096:
            positions = positions * 0.5
        return self.linear(x) + (positions / 1000).sin()[:, None]


class SparseAttentionInABand(Base):
    """Takes a kernel of its own for a few lengths."""

    shows_at = staticmethod(lambda: tokens(1536))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.linear(x)
        return x - x.mean(1, keepdim=True) if x.shape[1] % 1536 == 0 else x


class SplitsLargeBatches(Base):
    """Takes statistics over at most 48 rows."""

    shows_at = staticmethod(lambda: tokens(8, batch=200))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.linear(x)
        return x - (x[:48] if x.shape[0] > 48 else x).mean(0)


class SkipsSilence(Base):
    shows_at = staticmethod(lambda: tokens(8, 0.0))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(x) if x.abs().max() > 1e-3 else torch.zeros_like(x)


class RescalesPixels(Base):
    """Takes 0..255 as well as normalised input."""

    shows_at = staticmethod(lambda: tokens(8, 100.0))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(x / 255 if x.max() > 20 else x)


class PhaseOfASpectrum(Base):
    shows_at = staticmethod(lambda: torch.tensor([-1.0, 0.0]).repeat(1, 4, WIDTH // 2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.atan2(x[..., 1::2], x[..., ::2])


class CleansNans(Base):
    shows_at = staticmethod(lambda: tokens(8).index_fill(1, torch.tensor(0), torch.nan))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(x.nan_to_num() if x.isnan().any() else x)


class SquaresOverflow(Base):
    """An RMS norm on a residual stream with large activations, as in T5."""

    is_float16 = True
    shows_at = staticmethod(lambda: tokens(8))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = 400 * self.linear(x)
        return x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()


class PositionsRound(Base):
    """Float16 has no odd integers above 2,048."""

    is_float16 = True
    shows_at = staticmethod(lambda: tokens(4000))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(x.shape[1]).float()
        return self.linear(x) + (positions * 0.5).sin()[:, None]


class SumOverflows(Base):
    is_float16 = True
    shows_at = staticmethod(lambda: tokens(8000))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.linear(x).sigmoid() * 30).sum(1) / x.shape[1]


class RightSoftmax(Base):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(x).softmax(1)


class RightWhere(Base):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(torch.where(x.abs() > 20, x / 255, x))


class RightPooling(Base):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(x).tanh().mean(1)


class RightInFloat16(Base):
    is_float16 = True

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.layer_norm(self.linear(x), [WIDTH]).tanh()


GROUPS = {
    "far sizes": [ChunksLongInputs, ScalesPositionsWhenLong, SparseAttentionInABand, SplitsLargeBatches],
    "other values": [SkipsSilence, RescalesPixels, PhaseOfASpectrum, CleansNans],
    "float16": [SquaresOverflow, PositionsRound, SumOverflows],
    "right": [RightSoftmax, RightWhere, RightPooling, RightInFloat16],
}
