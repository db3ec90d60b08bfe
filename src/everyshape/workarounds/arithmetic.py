"""Attention, normalisation, products and distances, written out in basic operators that need no size to be known."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import torch

from ._helpers import Size, along, as_list, positions


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """F.scaled_dot_product_attention, without dropout. A query that may see no key gets zeros, as in torch 2.5."""
    if dropout_p:
        raise ValueError("dropout_p must be 0")
    if enable_gqa:
        group = int(query.shape[-3]) // int(key.shape[-3])
        key, value = (each.repeat_interleave(group, each.dim() - 3) for each in (key, value))
    if is_causal:
        attn_mask = ~(positions(query.shape[-2], query).unsqueeze(1) < positions(key.shape[-2], query))
    scale = int(query.shape[-1]) ** -0.5 if scale is None else scale
    scores = (query * scale) @ key.transpose(key.dim() - 2, key.dim() - 1)
    if attn_mask is None:
        return scores.softmax(scores.dim() - 1) @ value
    is_bool = attn_mask.dtype == torch.bool
    is_hidden = ~attn_mask if is_bool else attn_mask == -math.inf
    sees_nothing = (~is_hidden).float().sum(attn_mask.dim() - 1, keepdim=True) == 0
    bias = is_hidden.to(query.dtype).masked_fill(is_hidden, -math.inf) if is_bool else attn_mask
    weights = (scores + bias.masked_fill(sees_nothing, 0.0)).softmax(scores.dim() - 1)
    return (weights @ value).masked_fill(sees_nothing, 0.0)


def layer_norm(
    input: torch.Tensor,
    normalized_shape: Sequence[Size],
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
) -> torch.Tensor:
    """F.layer_norm."""
    output = _standardized(input, input.dim() - len(as_list(normalized_shape)), eps)
    output = output if weight is None else output * weight
    return output if bias is None else output + bias


def instance_norm(
    input: torch.Tensor,
    running_mean: torch.Tensor | None = None,
    running_var: torch.Tensor | None = None,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> torch.Tensor:
    """F.instance_norm, where it updates no running statistics."""
    if not use_input_stats:
        return torch.nn.functional.batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    if running_mean is not None or running_var is not None:
        raise ValueError("running statistics cannot be updated: call eval() first")
    output = _standardized(input, 2, eps)
    output = output if weight is None else output * along(weight, input, 1)
    return output if bias is None else output + along(bias, input, 1)


def _standardized(input: torch.Tensor, first: int, eps: float) -> torch.Tensor:
    axes = list(range(first, input.dim()))
    wide = input if input.dtype == torch.float64 else input.float()
    centred = wide - wide.mean(axes, keepdim=True)
    return (centred / ((centred * centred).mean(axes, keepdim=True) + eps).sqrt()).to(input.dtype)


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
