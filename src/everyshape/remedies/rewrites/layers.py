"""Rewrites of the functions behind torch's recurrent and attention layers."""

from __future__ import annotations

import inspect
import math
from typing import Any

import torch

from everyshape.remedies.rewrites.table import is_size, is_tracing, rewrites

_UNSUPPORTED = ("bias_k", "bias_v", "static_k", "static_v")


@rewrites("recurrent", "lstm", "gru", "rnn_tanh", "rnn_relu")
def _recurrent(native: Any, input: Any, state: Any, *options: Any) -> Any:
    """onnxruntime aborts on an empty batch, and dynamo takes the output to have the example's length."""
    if not isinstance(options[0], (tuple, list)):
        return NotImplemented  # A packed sequence.
    batch_axis, time_axis = (0, 1) if options[-1] else (1, 0)
    batch, length = input.shape[batch_axis], input.shape[time_axis]

    def never_empty(tensor: Any, axis: int) -> Any:
        pads = [0, 0] * (2 - axis) + [0, 1 // (batch + 1)]
        return torch.nn.functional.pad(tensor, pads, value=0.0) if is_size(batch) else tensor

    def cut(tensor: Any, axis: int, count: Any) -> Any:
        return tensor.index_select(axis, torch.arange(count)) if is_size(count) else tensor

    is_pair = isinstance(state, (tuple, list))
    state = [never_empty(part, 1) for part in state] if is_pair else never_empty(state, 1)
    output, *states = native(never_empty(input, batch_axis), state, *options)
    output = output if is_tracing() else cut(output, time_axis, length)
    return cut(output, batch_axis, batch), *(cut(part, 1, batch) for part in states)


@rewrites("multi_head_attention", "F.multi_head_attention_forward")
def _multi_head_attention(native: Any, *args: Any, **kwargs: Any) -> Any:
    """The TorchScript exporter writes the example's length into the Reshape at the end of torch's own."""
    bound = inspect.signature(native).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    query, heads, width = given["query"], given["num_heads"], int(given["embed_dim_to_check"])
    is_unusual = given["add_zero_attn"] or any(given[name] is not None for name in _UNSUPPORTED)
    if not is_tracing() or query.dim() != 3 or is_unusual or (given["training"] and given["dropout_p"]):
        return NotImplemented
    length, batch = query.shape[:2]

    def projected(name: str, part: int) -> Any:
        rows = slice(part * width, (part + 1) * width)
        is_apart = given["use_separate_proj_weight"]
        weight = given[f"{name[0]}_proj_weight"] if is_apart else given["in_proj_weight"][rows]
        bias = None if given["in_proj_bias"] is None else given["in_proj_bias"][rows]
        values = torch.nn.functional.linear(given[name], weight, bias)
        return values.reshape(given[name].shape[0], batch, heads, width // heads).permute(1, 2, 0, 3)

    def additive(mask: Any) -> Any:
        return mask.to(query.dtype).masked_fill(mask, -math.inf) if mask.dtype == torch.bool else mask

    scores = projected("query", 0) * (width // heads) ** -0.5 @ projected("key", 1).transpose(2, 3)
    if (mask := given["attn_mask"]) is not None:
        scores = scores + additive(mask if mask.dim() == 2 else mask.reshape(batch, heads, length, -1))
    if given["key_padding_mask"] is not None:
        scores = scores + additive(given["key_padding_mask"])[:, None, None, :]
    weights = scores.softmax(3)
    if not given["need_weights"]:  # torch then takes the path that gives zeros where every key is hidden.
        weights = weights.masked_fill(scores.max(3, keepdim=True)[0] == -math.inf, 0.0)
    mixed = (weights @ projected("value", 2)).permute(2, 0, 1, 3).reshape(length, batch, width)
    output = torch.nn.functional.linear(mixed, given["out_proj_weight"], given["out_proj_bias"])
    averaged = weights.mean(1) if given.get("average_attn_weights", True) else weights
    return output, averaged if given["need_weights"] else None
