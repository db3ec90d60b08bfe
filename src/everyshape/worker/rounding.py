"""How far one operator's result can differ between two right runtimes. docs/method.md has the table."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from everyshape.internals.torch import Operator
from everyshape.worker import operators

_FLOAT32_EPSILON = 2.0**-23
# Matrix products are added up in blocks, so their error grows slowly beyond this length.
_BLOCK = 256
# Below this, a random walk bounds the error of a sum whatever its terms are.
_SHORT_SUM = 64
# The roundings in the weights of a resampling kernel, or in the factors of a Fourier transform.
_KERNEL_STEPS = 2
# The error of a sum of n terms is sqrt(n) / 4 eps where they round at random, and n / 32 eps where many are equal.
_WALK_DIVISOR, _EQUAL_TERMS_DIVISOR = 4, 32
# Terms count as equal where one value fills more than a fifth of a sample of them.
_REPEATS_DIVISOR = 5
# Runtimes compute a product with up to this many columns as single dot products, without blocks.
_FEW_COLUMNS = 4
_ADDED_ONE_BY_ONE = ("sum", "mean", "cumsum")
_SHIFTING = ("softmax", "sumexp", "var", "std")


class Rounding:
    """The error of one call, whose float operands are `given`."""

    def __init__(self, operator: Operator, arguments: Sequence[Any], given: list[torch.Tensor]) -> None:
        self._operator, self._arguments, self._given = operator, arguments, given
        self._name = operator.name
        self._terms = self._count_terms() if given and given[0].dim() and given[0].numel() else 1
        self._walk = _random_walk(self._terms)
        if self._terms >= _SHORT_SUM and self._name not in _ADDED_ONE_BY_ONE and self._has_equal_terms():
            # They round the same way each time, so their errors add up and do not cancel.
            self._walk = max(self._walk, self._terms / _EQUAL_TERMS_DIVISOR)
        elif self._terms > _BLOCK and self._is_blocked():
            self._walk = _random_walk(_BLOCK + self._terms / _BLOCK)

    def of_operand(self, x: torch.Tensor) -> tuple[float, Any]:
        """The relative and the absolute error that stand for the rounding of terms which then cancel."""
        relative = _relative(x, min(self._walk, _random_walk(_BLOCK)))
        if self._name in operators.CENTRING and self._terms >= _SHORT_SUM and x is self._given[0]:
            axes = [-1] if self._name == "native_layer_norm" or x.dim() < 3 else list(range(2, x.dim()))
            mean = x.float().mean(axes, keepdim=True).abs().nan_to_num(0, 0, 0)
            return relative, mean * self._walk * min(epsilon_of(x), _FLOAT32_EPSILON)
        return relative, None

    def of_result(self, result: torch.Tensor) -> tuple[float, Any]:
        """The relative error, and the absolute one if there is any."""
        name, epsilon = self._name, epsilon_of(result)
        relative = _relative(result, self._walk)
        absolute: Any = None
        if name in operators.RANGES:
            absolute = epsilon * largest(result) * _random_walk(result.numel()) * ~is_exact(result)
        elif name in operators.NEAR_ONE_INSIDE:
            # The logarithm of a sum turns its relative error into an absolute one.
            relative, absolute = epsilon, relative
        elif self._given:
            absolute = self._from_operands(self._given[0], result, epsilon, relative)
        return relative, absolute

    def of_one_pass_variance(self) -> torch.Tensor:
        """A layer norm's error where it takes the squared mean from the mean square, and most of both cancels."""
        x, shape, weight, _, epsilon = self._arguments
        variance, mean = torch.var_mean(x.float(), list(range(-len(shape), 0)), unbiased=False, keepdim=True)
        scaled = (x - mean).abs() * (variance + epsilon).rsqrt() * (1 if weight is None else weight.abs())
        # Equal terms all round the same way, so the two sums can drift further than a random walk goes.
        rows = x.float().flatten(-len(shape)).detach().numpy()
        of_mean, of_squares = (
            torch.tensor(_drifts(terms).max(-1, initial=0)).float().reshape(mean.shape) / rows.shape[-1]
            for terms in (rows, rows * rows)
        )
        walk = _FLOAT32_EPSILON * max(self._walk, 1) * mean.square()
        share = torch.maximum(walk, of_squares / 2 + mean.abs() * of_mean) / (variance + epsilon)
        error: torch.Tensor = (scaled * share).nan_to_num(0, 0, 0)
        return error

    def _from_operands(self, x: torch.Tensor, result: torch.Tensor, epsilon: float, relative: float) -> Any:
        name = self._name
        if name in _ADDED_ONE_BY_ONE and self._terms >= _SHORT_SUM and x.dtype == torch.float32:
            return self._drift(x, result)
        if name in operators.GATED:
            return epsilon * (x.abs().clamp(min=1) if x.shape == result.shape else 1)
        if name.startswith(operators.RESAMPLING):
            # Its coordinates round, and by more the farther they are from the origin.
            return epsilon * largest(x) * (_KERNEL_STEPS + max(x.shape[2:], default=1) / 2)
        if name.startswith(operators.FOURIER):
            # A graph transforms one axis after another.
            passes = len(self._dims(x)) if name.startswith("fft_") else 1
            return epsilon * largest(result) * passes * (_KERNEL_STEPS + max(*x.shape, *result.shape) / 4)
        if name in operators.CENTRING and self._terms > 1 and x.shape == result.shape:
            # An error in the mean moves every element, also one that comes out near zero.
            return min(epsilon, _FLOAT32_EPSILON) * result.abs().nan_to_num(0, 0, 0).float().mean() / 2
        if name == "cdist_forward" and self._arguments[2] == 2:
            # Runtimes expand the square, as torch does for many points.
            squares = x.square().sum(-1)[..., :, None] + self._given[1].square().sum(-1)[..., None, :]
            return (result.square() + epsilon * squares).sqrt() - result
        return None

    def _count_terms(self) -> int:
        """The number of terms that one element of the result adds up, roughly."""
        name, given, x = self._name, self._given, self._given[0]
        if "convolution" in name and len(given) > 1:
            return math.prod(given[1].shape[1:])
        if name in operators.MATRIX_PRODUCTS:
            return int(given[-2].shape[-1]) if len(given) > 1 and given[-2].dim() else 1
        if name in operators.SUMS or "softmax" in name:
            return math.prod(x.shape[dim] for dim in self._dims(x))
        if name == "native_layer_norm":
            return int(math.prod(self._arguments[1]))
        if name == "native_group_norm":
            return x.numel() // (len(x) * int(self._argument("group")))
        if "batch_norm" in name:
            return x.numel() // x.shape[1] if self._argument("training") else 1
        if name in ("avg_pool2d", "avg_pool3d"):
            kernel = self._arguments[1]
            return int(kernel[0] ** int(name[-2]) if len(kernel) == 1 else math.prod(kernel))
        if name in ("adaptive_avg_pool2d", "adaptive_avg_pool3d"):
            cells = self._arguments[1]
            return math.ceil(math.prod(x.shape[-len(cells) :]) / max(math.prod(cells), 1))
        if self._is_attention:
            # Across a cache or an encoder's states there are many more keys than queries.
            return int(max(*x.shape, given[1].shape[-2]))
        return max(x.shape) if any(part in name for part in operators.FUSED_SUMS) else 1

    @property
    def _is_attention(self) -> bool:
        return "scaled_dot_product" in self._name and len(self._given) > 2 and self._given[2].numel() > 0

    def _is_blocked(self) -> bool:
        """Whether this is a product that runtimes add up in blocks."""
        if self._name not in operators.MATRIX_PRODUCTS:
            return operators.is_product(self._name)
        return self._given[-1].dim() > 1 and self._given[-1].shape[-1] > _FEW_COLUMNS

    def _has_equal_terms(self) -> bool:
        if self._is_attention:
            # One channel of the values along the keys, rounded since jitter has already moved equal ones apart.
            channel = (
                self._given[2].flatten(0, -3)[0, :, 0] if self._given[2].dim() > 2 else self._given[2][:, 0]
            )
            if _repeats_a_value(channel.half(), counting_zero=False):
                return True
        # A zero adds exactly, unless it is shifted first.
        shifts = self._name in operators.CENTRING or any(part in self._name for part in _SHIFTING)
        factors = self._given[-2:] if self._name in operators.MATRIX_PRODUCTS else self._given[:2]
        data = factors if operators.is_product(self._name) else self._given[:1]
        return all(_repeats_a_value(x, counting_zero=shifts) for x in data)

    def _argument(self, name: str) -> Any:
        return self._operator.argument(name, self._arguments, {})

    def _dims(self, x: torch.Tensor) -> list[int]:
        dims = self._argument("dim")
        return [dims] if isinstance(dims, int) else list(dims or range(x.dim()))

    def _drift(self, x: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
        """The error of adding the terms one by one."""
        dims = self._dims(x)
        rows = x.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims)).detach().numpy()
        drift = _drifts(rows)
        if self._name == "cumsum":
            return torch.tensor(np.maximum.accumulate(drift, -1)).float().movedim(-1, dims[0])
        count = self._terms if self._name == "mean" else 1
        return torch.tensor(drift.max(-1)).float().reshape(result.shape) / count


def _drifts(rows: Any) -> Any:
    """The error after each term, where a row is added up one by one in float32."""
    with np.errstate(all="ignore"):
        return np.abs(rows.cumsum(-1, np.float32) - rows.cumsum(-1, np.float64))


def epsilon_of(tensor: torch.Tensor) -> float:
    return float(torch.finfo(tensor.dtype).eps)


def is_exact(tensor: torch.Tensor) -> torch.Tensor:
    """Where a value is a small multiple of a quarter, as sizes and positions are. Those come out the same anywhere."""
    # torch 2.0 cannot round float16 on the CPU.
    quarters = (tensor.float() if tensor.dtype == torch.float16 else tensor) * 4
    return (quarters == quarters.round()) & (quarters.abs() < 0.25 / epsilon_of(tensor))


def _random_walk(terms: float) -> float:
    """The error of a sum, in eps, where its terms round at random."""
    return math.sqrt(terms) / _WALK_DIVISOR


def _relative(tensor: torch.Tensor, walk: float) -> float:
    """The relative error of a sum that is off by `walk` eps. 16-bit floats are added up in float32."""
    return max(epsilon_of(tensor), walk * min(epsilon_of(tensor), _FLOAT32_EPSILON))


def largest(tensor: torch.Tensor) -> float:
    return float(tensor.abs().nan_to_num(0, 0, 0).max()) if tensor.numel() else 0.0


def _repeats_a_value(tensor: torch.Tensor, counting_zero: bool) -> bool:
    """Whether one value fills much of a short sample of the tensor."""
    # In the order of memory, so that a transposed weight is not copied.
    flat = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).reshape(-1)
    stretch = flat[len(flat) // 3 :][:_SHORT_SUM].tolist()
    counts = collections.Counter(value for value in stretch if value or counting_zero)
    return max(counts.values(), default=0) > max(1, len(stretch) // _REPEATS_DIVISOR)
