"""The inverse short-time Fourier transform, without complex numbers."""

from __future__ import annotations

import math

import torch

from ._arguments import Size
from ._indexing import positions
from .windows import fold


def istft(
    input: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    length: Size | None = None,
) -> torch.Tensor:
    """torch.istft of a one-sided spectrum, given as by `torch.view_as_real`: `[batch, bins, frames, 2]`."""
    if input.dim() == 3:
        return istft(input.unsqueeze(0), n_fft, hop_length, win_length, window, center, normalized, length)[0]
    if input.dim() != 4 or input.is_complex():
        raise ValueError("input must be real, with the real and imaginary parts along a last axis")
    hop, width, bins = hop_length or n_fft // 4, win_length or n_fft, n_fft // 2 + 1
    window = input.new_ones(width) if window is None else window
    window = torch.nn.functional.pad(window, ((n_fft - width) // 2, (n_fft - width + 1) // 2), value=0.0)
    # Plain numbers, so that the table is a constant of the graph. The bins between the ends stand for two.
    gain = n_fft**-0.5 if normalized else 1 / n_fft
    gains = [gain if 2 * k in (0, n_fft) else 2 * gain for k in range(bins)]
    turn = 2 * math.pi / n_fft
    table = [
        [gains[k] * part(turn * (k * n % n_fft)) for k in range(bins) for part in (math.cos, _minus_sine)]
        for n in range(n_fft)
    ]
    basis = torch.tensor(table, dtype=input.dtype, device=input.device) * window.unsqueeze(1)
    batch, _, count, _ = input.shape
    frames = basis @ input.transpose(2, 3).reshape(batch, 2 * bins, count)
    whole = n_fft + hop * (count - 1)
    weights = (window * window).reshape(1, n_fft, 1).expand(1, n_fft, count)
    start = n_fft // 2 if center else 0
    kept = positions(whole - 2 * start if length is None else length, input) + start
    signal, envelope = (fold(each, [whole], [n_fft], stride=[hop])[:, 0] for each in (frames, weights))
    if length is not None:  # What lies beyond the last frame is zero.
        signal = torch.nn.functional.pad(signal, (0, length), value=0.0)
        envelope = torch.nn.functional.pad(envelope, (0, length), value=1.0)
    return signal.index_select(1, kept) / envelope.index_select(1, kept)


def _minus_sine(angle: float) -> float:
    return -math.sin(angle)
