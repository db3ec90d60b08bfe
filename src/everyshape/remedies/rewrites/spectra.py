"""Rewrites of spectra. ONNX has no complex numbers, so each complex tensor is given its `real_pairs` too.

Where all that reads it is rewritten to read those, the exporter drops the complex one.
"""

from __future__ import annotations

from typing import Any

import torch

from everyshape import workarounds
from everyshape.remedies.rewrites.table import is_tracing, rewrites


def _with_pairs(pairs: Any) -> Any:
    values: Any = torch.view_as_complex(pairs.contiguous())
    values.real_pairs = pairs
    return values


@rewrites("spectrum", "stft", "Tensor.stft")
def _stft(native: Any, *args: Any, return_complex: bool | None = None, **options: Any) -> Any:
    if not (is_tracing() and return_complex):
        return NotImplemented
    return _with_pairs(native(*args, return_complex=False, **options))


@rewrites("spectrum", "complex")
def _complex(native: Any, real: Any, imag: Any) -> Any:
    if not is_tracing():
        return NotImplemented
    parts = torch.broadcast_tensors(real, imag)  # type: ignore[no-untyped-call]
    return _with_pairs(torch.stack(parts, parts[0].dim()))


@rewrites("spectrum", "istft", "Tensor.istft")
def _istft(
    native: Any, input: Any, *args: Any, onesided: Any = None, return_complex: Any = None, **options: Any
) -> Any:
    if onesided is False or return_complex:
        return NotImplemented
    return workarounds.istft(
        input.real_pairs if hasattr(input, "real_pairs") else torch.view_as_real(input), *args, **options
    )


def _reader(read: Any, *paths: str) -> None:
    rewrites("spectrum", *paths)(
        lambda native, x: read(x.real_pairs) if hasattr(x, "real_pairs") else NotImplemented
    )


_reader(lambda pairs: pairs, "view_as_real")
_reader(lambda pairs: pairs[..., 0], "real", "Tensor.real.__get__")
_reader(lambda pairs: pairs[..., 1], "imag", "Tensor.imag.__get__")
_reader(lambda pairs: (pairs * pairs).sum(pairs.dim() - 1).sqrt(), "abs", "Tensor.abs")
