"""Rewrites that replace a whole operator or layer, most of them with a function of `everyshape.workarounds`."""

from __future__ import annotations

import inspect
import math
from typing import Any

import torch

from everyshape import workarounds
from everyshape.remedies.rewrites.table import (
    drop_in,
    each,
    has_size,
    is_size,
    is_tracing,
    rewrites,
    sliced,
    spatial_rank,
)

_RANKS = (1, 2, 3)

for _name in ("roll", "index_add", "cumprod", "quantile", "searchsorted", "cdist"):
    drop_in(_name, getattr(workarounds, _name), _name, f"Tensor.{_name}")
for _name in ("unfold", "fold", "interpolate", "affine_grid", "max_unpool2d", "instance_norm"):
    drop_in(_name, getattr(workarounds, _name), f"F.{_name}")
drop_in("sliding_windows", workarounds.sliding_windows, "Tensor.unfold")

# Arguments of multi-head attention that its rewrite does not handle.
_UNSUPPORTED = ("bias_k", "bias_v", "static_k", "static_v")


@rewrites("adaptive_pool", *(f"F.adaptive_{kind}_pool{rank}d" for kind in ("avg", "max") for rank in _RANKS))
def _adaptive_pool(native: Any, input: Any, output_size: Any, **options: Any) -> Any:
    if all(type(size) is int and size == 1 for size in each(output_size, 1)):
        # The tracer's global pooling takes the first axis for a batch.
        is_unbatched = is_tracing() and input.dim() == spatial_rank(native) + 1
        return native(input[None], output_size, **options)[0] if is_unbatched else NotImplemented
    return getattr(workarounds, native.__name__)(input, output_size, **options)


@rewrites("pool", *(f"F.{kind}_pool{rank}d" for kind in ("avg", "max") for rank in _RANKS))
def _pool(
    native: Any, input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, **options: Any
) -> Any:
    """A window is a constant in ONNX, so one that comes from a size is gathered."""
    unusual = [options.get(name) for name in ("ceil_mode", "return_indices", "divisor_override")]
    is_plain = not any([*unusual, *each(padding, 1)]) and set(each(options.get("dilation", 1), 1)) == {1}
    if not (has_size(kernel_size, stride) and is_plain):
        return NotImplemented
    rank = spatial_rank(native)
    steps = kernel_size if stride is None or (isinstance(stride, (tuple, list)) and not stride) else stride
    for axis, (taps, step) in enumerate(zip(each(kernel_size, rank), each(steps, rank)), input.dim() - rank):
        windows = workarounds.sliding_windows(input, axis, taps, step)
        input = windows.mean(input.dim()) if "avg" in native.__name__ else windows.max(input.dim())[0]
    return input


@rewrites("conv", *(f"conv{rank}d" for rank in _RANKS))
def _convolve(
    native: Any,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Any:
    """A layer's own weights are left to torch, whose exporters fold a batch norm into them."""
    if not isinstance(weight, torch.nn.Parameter):
        return getattr(workarounds, native.__name__)(input, weight, bias, stride, padding, dilation, groups)
    dilations = each(dilation, weight.dim() - 2)
    if padding != "same" or set(dilations) == {1}:
        return NotImplemented
    spans = [step * (int(taps) - 1) for step, taps in zip(dilations, weight.shape[2:])]
    pads = [side for span in reversed(spans) for side in (span // 2, span - span // 2)]
    return native(torch.nn.functional.pad(input, pads, value=0.0), weight, bias, stride, 0, dilation, groups)


@rewrites("grouped_conv", *(f"conv{rank}d" for rank in _RANKS))
def _convolve_by_groups(native: Any, *args: Any, **options: Any) -> Any:
    groups = args[6] if len(args) > 6 else options.get("groups")
    return workarounds.grouped_conv(*args, **options) if is_size(groups) else NotImplemented


@rewrites("conv_transpose", *(f"conv_transpose{rank}d" for rank in _RANKS))
def _convolve_transposed(
    native: Any,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Any:
    """`output_padding` is a constant in ONNX, so use the largest that it can be, and then crop."""
    if not has_size(output_padding):
        return NotImplemented
    rank = weight.dim() - 2
    most = [step - 1 for step in each(stride, rank)]
    output = native(input, weight, bias, stride, padding, most, groups, dilation)
    for axis, (made, wanted) in enumerate(zip(most, each(output_padding, rank)), output.dim() - rank):
        output = output.index_select(axis, torch.arange(output.shape[axis] - made + wanted))
    return output


@rewrites("scatter_mean", "scatter_reduce", "Tensor.scatter_reduce")
def _scatter_mean(
    native: Any, input: Any, dim: int, index: Any, src: Any, reduce: str, **options: Any
) -> Any:
    return workarounds.scatter_mean(input, dim, index, src, **options) if reduce == "mean" else NotImplemented


@rewrites("searchsorted", "bucketize")
def _bucketize(native: Any, input: Any, boundaries: Any, **options: Any) -> Any:
    return workarounds.searchsorted(boundaries, input, **options)


@rewrites("diff", "diff", "Tensor.diff")
def _diff(native: Any, input: Any, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if not is_tracing() or input.dtype == torch.bool:
        return NotImplemented
    joined = torch.cat([part for part in (prepend, input, append) if part is not None], dim)
    for _ in range(n):
        joined = sliced(joined, dim, 1, None) - sliced(joined, dim, None, -1)
    return joined


@rewrites("einsum", "einsum")
def _einsum(native: Any, equation: str, *operands: Any) -> Any:
    return workarounds.einsum(
        equation, *(operands[0] if isinstance(operands[0], (tuple, list)) else operands)
    )


@rewrites("layer_norm", "F.layer_norm")
def _layer_norm(native: Any, input: Any, normalized_shape: Any, **options: Any) -> Any:
    if not has_size(normalized_shape):
        return NotImplemented
    return workarounds.layer_norm(input, normalized_shape, **options)


@rewrites("embedding_bag", "F.embedding_bag")
def _embedding_bag(native: Any, input: Any, weight: Any, **options: Any) -> Any:
    if options.get("offsets") is not None or options.get("max_norm") is not None:
        return NotImplemented
    known = {name: options[name] for name in ("mode", "per_sample_weights", "padding_idx") if name in options}
    return workarounds.embedding_bag(input, weight, **known)


@rewrites("attention", "F.scaled_dot_product_attention")
def _attention(
    native: Any, query: Any, key: Any, value: Any, attn_mask: Any = None, *more: Any, **options: Any
) -> Any:
    """Under the tracer the whole operator is replaced, since older opsets lack it."""
    if is_tracing() or is_size(options.get("scale")):
        return workarounds.scaled_dot_product_attention(query, key, value, attn_mask, *more, **options)
    if attn_mask is None or attn_mask.dtype != torch.bool:
        return NotImplemented
    sees_a_key = attn_mask.any(-1, keepdim=True)
    return native(query, key, value, attn_mask, *more, **options).masked_fill(~sees_a_key, 0.0)


@rewrites("recurrent", "lstm", "gru", "rnn_tanh", "rnn_relu")
def _recurrent(native: Any, input: Any, state: Any, *options: Any) -> Any:
    """onnxruntime aborts on an empty batch, and dynamo takes the output to have the example's length."""
    if input.dim() != 3:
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


def _with_pairs(pairs: Any) -> Any:
    """The complex tensor for these pairs of real and imaginary parts, which it keeps as `real_pairs`.

    ONNX has no complex numbers. Where every reader is rewritten to read the pairs, the exporter drops the tensor.
    """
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
