"""Rewrites of pointwise functions that an exporter spells with a formula which holds only for some values."""

from __future__ import annotations

import math
from typing import Any

import torch

from everyshape import workarounds
from everyshape.remedies.rewrites.table import is_tracing, rewrites

# For inputs of 1 and more, a continued fraction of this many terms gives erfcx to float32's precision.
_FRACTION_TERMS = 48
# torch's default. From there on, the two sides of softplus are the same to float32's precision.
_SOFTPLUS_THRESHOLD = 20.0


@rewrites("right_shift", "Tensor.__rshift__", "bitwise_right_shift", "Tensor.bitwise_right_shift")
def _right_shift(native: Any, input: Any, other: Any) -> Any:
    return workarounds.floor_divide(input, 2**other) if is_tracing() else NotImplemented


@rewrites("rounded_division", "div", "Tensor.div")
def _truncating_division(native: Any, input: Any, other: Any, rounding_mode: str | None = None) -> Any:
    """The TorchScript exporter truncates by casting to int64."""
    if not (is_tracing() and rounding_mode == "trunc" and _has_floats(input, other)):
        return NotImplemented
    ratio = input / other
    return torch.where(ratio < 0, ratio.ceil(), ratio.floor())


@rewrites("rounded_division", "Tensor.__floordiv__", "Tensor.floor_divide", "floor_divide")
def _flooring_division(native: Any, input: Any, other: Any) -> Any:
    is_wrong = is_tracing() and _has_floats(input, other)
    return torch.div(input, other, rounding_mode="floor") if is_wrong else NotImplemented


def _has_floats(*values: Any) -> bool:
    return any(v.is_floating_point() if isinstance(v, torch.Tensor) else isinstance(v, float) for v in values)


@rewrites("atan2", "atan2", "arctan2", "Tensor.atan2")
def _atan2(native: Any, input: Any, other: Any) -> Any:
    """Both exporters are wrong where an operand is zero. This version treats a negative zero as zero."""
    angle = torch.atan(input / other.masked_fill(other == 0, 1.0))
    half_turn = (other < 0).to(angle.dtype) * (1 - 2 * (input < 0).to(angle.dtype)) * math.pi
    return torch.where(other == 0, input.sign() * (math.pi / 2), angle + half_turn)


@rewrites("softplus", "F.softplus")
def _softplus(native: Any, input: Any, beta: float = 1.0, threshold: float = _SOFTPLUS_THRESHOLD) -> Any:
    """The TorchScript exporter ignores the threshold."""
    if not is_tracing() or threshold >= _SOFTPLUS_THRESHOLD:
        return NotImplemented
    return torch.where(input * beta > threshold, input, native(input, beta))


@rewrites("erfcx", "special.erfcx")
def _erfcx(native: Any, input: Any) -> Any:
    large, small = input.clamp(min=1.0), input.clamp(max=1.0)
    rest = large
    for depth in range(_FRACTION_TERMS, 0, -1):
        rest = large + depth / 2 / rest
    return torch.where(input > 1, math.pi**-0.5 / rest, (small * small).exp() * (1 - small.erf()))


@rewrites("full", "full", "full_like", "Tensor.new_full")
def _full(native: Any, *args: Any, **options: Any) -> Any:
    """dynamo rounds the fill value to float32."""
    if is_tracing() or not isinstance(args[-1], float) or "fill_value" in options:
        return NotImplemented
    ones = native(*args[:-1], 1.0, **options)
    if ones.dtype != torch.float64:
        return NotImplemented
    return ones * torch.tensor([args[-1]], dtype=ones.dtype)[0]


@rewrites("equal", "equal", "Tensor.equal")
def _equal(native: Any, input: Any, other: Any) -> Any:
    """Return a tensor, since the export would freeze a Python bool."""
    return (input != other).sum() == 0 if input.shape == other.shape else NotImplemented


@rewrites("equal", "allclose", "Tensor.allclose")
def _allclose(native: Any, input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    is_close = (input == other) | ((input - other).abs() <= (other.abs() * rtol + atol)) & other.isfinite()
    return (~is_close).sum() == 0
