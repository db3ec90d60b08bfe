"""Sliding windows by computed indices, and their inverses: `fold` and `istft`."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import NamedTuple

import torch

from ._helpers import (
    Size,
    Sizes,
    axis_of,
    by_rows,
    check_size,
    has_batch,
    known,
    per_axis,
    positions,
    select_grid,
    sum_selected,
)
from .sizes import floor_divide

# Up to this many taps (a 5 x 5 kernel), a node for each is faster than gathering.
_FEW_TAPS = 25


class _Window(NamedTuple):
    """How a window moves along one axis. A tap is one position within it."""

    length: Size
    taps: Size
    dilation: Size
    padding: Size
    stride: Size

    @property
    def span(self) -> Size:
        return self.dilation * (self.taps - 1) + 1

    @property
    def padded(self) -> Size:
        return self.length + 2 * self.padding

    @property
    def stops(self) -> Size:
        if known(self.span, self.padded) and self.span > self.padded:
            raise ValueError(f"a window that spans {self.span} does not fit an axis of {self.padded}")
        if known(self.span):
            return (self.padded - self.span + self.stride) // self.stride
        # dynamo moves the padding out of the quotient, which can leave a negative dividend.
        return floor_divide(self.padded - self.span, self.stride) + 1


def sliding_windows(input: torch.Tensor, dimension: int, size: Size, step: Size) -> torch.Tensor:
    """`input.unfold(dimension, size, step)`, as a copy."""
    axis = axis_of(input, dimension)
    check_size("size", size, 1)
    check_size("step", step, 1)
    stops = _Window(input.shape[axis], size, 1, 0, step).stops
    index = (positions(stops, input) * step).unsqueeze(1) + positions(size, input)
    others = [other for other in range(input.dim() + 1) if other != axis + 1]
    return select_grid(input, axis, index).permute([*others, axis + 1])


def unfold(
    input: torch.Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> torch.Tensor:
    """F.unfold for 1 to 3 spatial dims.

    The length of `kernel_size` says how many. With a single int, the input is taken to have a batch dim.
    """
    spatial = len(kernel_size) if isinstance(kernel_size, (list, tuple)) else input.dim() - 2
    _check_spatial(spatial)
    if not has_batch(input, spatial):
        return unfold(input.unsqueeze(0), kernel_size, dilation, padding, stride)[0]
    batch, channels, *lengths = input.shape
    windows = _windows(lengths, kernel_size, dilation, padding, stride)
    if not all(known(window.padding) and window.padding == 0 for window in windows):
        pads = [window.padding for window in reversed(windows) for _ in range(2)]
        input = torch.nn.functional.pad(input, pads, value=0)
    taps = stops = positions(1, input)
    for window in windows:
        taps = _append_axis(taps, window.padded, positions(window.taps, input) * window.dilation)
        stops = _append_axis(stops, window.padded, positions(window.stops, input) * window.stride)
    flat = input.reshape(batch, channels, math.prod(window.padded for window in windows))
    columns = flat.index_select(2, (taps.unsqueeze(1) + stops).reshape(-1))
    return columns.reshape(batch, channels * math.prod(window.taps for window in windows), stops.shape[0])


def fold(
    input: torch.Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> torch.Tensor:
    """F.fold for 1 to 3 spatial dims: as many as `output_size` or `kernel_size` lists, else two."""
    listed = [len(sizes) for sizes in (output_size, kernel_size) if isinstance(sizes, (list, tuple))]
    spatial = max(listed, default=2)
    _check_spatial(spatial)
    if not has_batch(input, 1):
        return fold(input.unsqueeze(0), output_size, kernel_size, dilation, padding, stride)[0]
    windows = _windows(
        per_axis("output_size", output_size, spatial, 1), kernel_size, dilation, padding, stride
    )
    taps, stops = [window.taps for window in windows], [window.stops for window in windows]
    batch, rows, columns = input.shape
    if known(rows, *taps) and rows % math.prod(taps):
        raise ValueError(
            f"input has {rows} rows, which is no multiple of the kernel's {math.prod(taps)} taps"
        )
    if known(columns, *stops) and columns != math.prod(stops):
        raise ValueError(f"input has {columns} columns, but output_size has {math.prod(stops)} windows")
    channels = rows // math.prod(taps)
    is_dense = all(known(w.taps, w.stride, w.dilation, w.padding) and w.stride == 1 for w in windows)
    if is_dense and math.prod(taps) <= _FEW_TAPS:
        return _add_shifted(input.reshape(batch, channels, math.prod(taps), *stops), windows)
    pairs = [first + axis for axis in range(spatial) for first in (2, 2 + spatial)]
    output = input.reshape(batch, channels, *taps, *stops).permute([0, 1, *pairs])
    output = output.reshape(batch, channels, *(window.taps * window.stops for window in windows))
    for axis, window in enumerate(windows, 2):
        output = by_rows(output, axis, partial(_overlap_add, window=window))
    return output


def window_counts(
    lengths: list[Size], kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> list[Size]:
    return [window.stops for window in _windows(lengths, kernel, dilation, padding, stride)]


def _check_spatial(spatial: int) -> None:
    if not 1 <= spatial <= 3:
        raise ValueError(f"there must be 1 to 3 spatial dims after batch and channels, not {max(spatial, 0)}")


def _windows(
    lengths: list[Size], kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> list[_Window]:
    arguments = (
        per_axis("kernel_size", kernel, len(lengths), 1),
        per_axis("dilation", dilation, len(lengths), 1),
        per_axis("padding", padding, len(lengths), 0),
        per_axis("stride", stride, len(lengths), 1),
    )
    return [_Window(*values) for values in zip(lengths, *arguments)]


def _append_axis(offsets: torch.Tensor, length: Size, along: torch.Tensor) -> torch.Tensor:
    """Row-major offsets, given those for the earlier axes and the positions `along` one more."""
    starts: torch.Tensor = offsets * length
    return (starts.unsqueeze(1) + along).reshape(-1)


def _add_shifted(input: torch.Tensor, windows: list[_Window]) -> torch.Tensor:
    """With a stride of 1, each tap along dim 2 adds a whole image, moved by its place in the window."""
    places = itertools.product(*(range(window.taps) for window in windows))
    moved = []
    for image, place in zip(torch.split(input, [1] * math.prod(w.taps for w in windows), 2), places):
        befores = [(w, tap * w.dilation) for w, tap in zip(windows, place)]
        pads = [side - w.padding for w, before in reversed(befores) for side in (before, w.span - 1 - before)]
        moved.append(torch.nn.functional.pad(image, pads, value=0))
    return sum(moved[1:], moved[0]).reshape(*input.shape[:2], *(window.length for window in windows))


def _overlap_add(input: torch.Tensor, axis: int, window: _Window) -> torch.Tensor:
    """Each position collects the (tap, stop) pairs that land on it: scatter-add needs opset 16."""
    target = positions(window.length, input) + window.padding
    overlap = (window.span + window.stride - 1) // window.stride
    # Enumerate whichever is fewer: the windows that can cover one position, or the taps.
    if known(overlap, window.taps) and overlap < window.taps:
        stop = target // window.stride - positions(overlap, input).unsqueeze(1)
        tap = (target - stop * window.stride) // window.dilation
    else:
        tap = positions(window.taps, input).unsqueeze(1)
        stop = (target - tap * window.dilation) // window.stride
    lands = stop * window.stride + tap * window.dilation == target
    valid = lands & (stop > -1) & (stop < window.stops) & (tap < window.taps)
    return sum_selected(input, axis, tap * window.stops + stop, valid)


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
