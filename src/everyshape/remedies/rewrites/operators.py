"""Rewrites that call a function of `everyshape.workarounds`, where torch's may be at fault."""

from __future__ import annotations

from typing import Any

import torch

from everyshape import workarounds
from everyshape.remedies.rewrites.table import drop_in, each, has_size, is_size, is_tracing, rewrites, sliced

_RANKS = (1, 2, 3)

for _name in ("roll", "index_add", "cumprod", "quantile", "searchsorted", "cdist"):
    drop_in(_name, getattr(workarounds, _name), _name, f"Tensor.{_name}")
for _name in ("unfold", "fold", "interpolate", "affine_grid", "max_unpool2d", "instance_norm"):
    drop_in(_name, getattr(workarounds, _name), f"F.{_name}")
drop_in("sliding_windows", workarounds.sliding_windows, "Tensor.unfold")


@rewrites("adaptive_pool", *(f"F.adaptive_{kind}_pool{rank}d" for kind in ("avg", "max") for rank in _RANKS))
def _adaptive_pool(native: Any, input: Any, output_size: Any, **options: Any) -> Any:
    if all(type(size) is int and size == 1 for size in each(output_size, 1)):
        # The tracer's global pooling takes the first axis for a batch.
        is_unbatched = is_tracing() and input.dim() == int(native.__name__[-2]) + 1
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
    rank = int(native.__name__[-2])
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
    """The output's padding is a constant in ONNX, so the most that it can be is made, and then cut."""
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
    return (
        workarounds.layer_norm(input, normalized_shape, **options)
        if has_size(normalized_shape)
        else NotImplemented
    )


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
    """The tracer is given the whole rewrite, for the opsets that lack the operator."""
    if is_tracing() or is_size(options.get("scale")):
        return workarounds.scaled_dot_product_attention(query, key, value, attn_mask, *more, **options)
    if attn_mask is None or attn_mask.dtype != torch.bool:
        return NotImplemented
    sees_a_key = attn_mask.any(-1, keepdim=True)
    return native(query, key, value, attn_mask, *more, **options).masked_fill(~sees_a_key, 0.0)
