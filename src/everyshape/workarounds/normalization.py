"""Normalisation that needs no size to be known."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ._arguments import Size, as_list
from ._indexing import along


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
