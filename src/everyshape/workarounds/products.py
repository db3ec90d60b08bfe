"""Products and distances, from operators that every exporter has and that take empty tensors."""

from __future__ import annotations

import math
import re

import torch


def einsum(equation: str, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """torch.einsum of two tensors, as one matrix product. An index is in two or three of the three terms."""
    terms = re.fullmatch(r"([a-zA-Z]+),([a-zA-Z]+)->([a-zA-Z]*)", equation.replace(" ", ""))
    if not terms or any(len(set(term)) < len(term) for term in terms.groups()):
        raise ValueError(
            f"cannot take {equation!r}: write two terms and a result, with no ... and no diagonal"
        )
    first, second, result = terms.groups()
    if any((first + second + result).count(index) < 2 for index in first + second + result):
        raise ValueError(f"cannot take {equation!r}: an index is in one term only")
    shared = [index for index in first if index in second and index in result]
    summed = [index for index in first if index not in result]
    rows, columns = [i for i in first if i not in second], [i for i in second if i not in first]
    sizes = {**dict(zip(second, right.shape)), **dict(zip(first, left.shape))}

    def matrices(operand: torch.Tensor, term: str, down: list[str], across: list[str]) -> torch.Tensor:
        ordered = operand.permute([term.index(index) for index in shared + down + across])
        if len(down) == len(across) == 1:
            return ordered
        merged = [math.prod(sizes[index] for index in group) for group in (down, across)]
        return ordered.reshape([*ordered.shape[: len(shared)], *merged])

    product = matrices(left, first, rows, summed) @ matrices(right, second, summed, columns)
    if not len(rows) == len(columns) == 1:
        product = product.reshape([*product.shape[: len(shared)], *(sizes[i] for i in rows + columns)])
    return product.permute([(shared + rows + columns).index(index) for index in result])


def cumprod(input: torch.Tensor, dim: int) -> torch.Tensor:
    """torch.cumprod, as a sum of logarithms. That is in float64, since float32 would lose several bits."""
    if not input.is_floating_point():
        raise TypeError(f"input must be a floating-point tensor, not {input.dtype}")
    magnitude = input.double().abs().log().cumsum(dim).exp().to(input.dtype)
    is_negative = (input < 0).long().cumsum(dim) % 2 == 1
    return torch.where(is_negative, -magnitude, magnitude)


def cdist(
    x1: torch.Tensor, x2: torch.Tensor, p: float = 2.0, compute_mode: str | None = None
) -> torch.Tensor:
    """torch.cdist, from the differences of all pairs in any `compute_mode`."""
    if not p >= 0:
        raise ValueError(f"p must be 0 or more, not {p}")
    gaps = (x1.unsqueeze(x1.dim() - 1) - x2.unsqueeze(x2.dim() - 2)).abs()
    last = gaps.dim() - 1
    if p in (0, math.inf):
        return gaps.max(last)[0] if p else (gaps != 0).to(gaps.dtype).sum(last)
    return (gaps * gaps).sum(last).sqrt() if p == 2 else gaps.pow(p).sum(last).pow(1 / p)
