"""Attention in which a query that may see no key gets zeros, as it does in torch 2.5 and later."""

from __future__ import annotations

import math

import torch

from ._indexing import positions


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
    """F.scaled_dot_product_attention, without dropout."""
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
