"""Rewrites of calls with an option, or a kind of operand, that an exporter ignores or cannot convert."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from everyshape.remedies.rewrites.table import (
    each,
    has_size,
    is_size,
    is_tracing,
    rewrites,
    sliced,
    spatial_rank,
)

_SOFTMAXES = ("softmax", "log_softmax")


@rewrites("any", "any", "all", "Tensor.any", "Tensor.all")
def _any(native: Any, input: Any, *args: Any, **options: Any) -> Any:
    is_wrong = is_tracing() and input.dtype not in (torch.bool, torch.uint8)
    return native(input != 0, *args, **options) if is_wrong else NotImplemented


@rewrites(
    "softmax", "F.softmin", *(f"{owner}{name}" for owner in ("", "F.", "Tensor.") for name in _SOFTMAXES)
)
def _softmax(native: Any, input: Any, *args: Any, dtype: Any = None, **options: Any) -> Any:
    """The exporters cast the result, and eager the input."""
    return NotImplemented if dtype in (None, input.dtype) else native(input.to(dtype), *args, **options)


@rewrites("triangle", "tril", "triu", "Tensor.tril", "Tensor.triu")
def _triangle(native: Any, input: Any, *args: Any, **options: Any) -> Any:
    """onnxruntime has no kernel for the small integers, and its older versions none for booleans."""
    is_small = input.dtype in (torch.bool, torch.uint8, torch.int8, torch.int16)
    return native(input.long(), *args, **options).to(input.dtype) if is_small else NotImplemented


@rewrites("norm", "linalg.norm", "linalg.vector_norm")
def _norm(
    native: Any, input: Any, *order: Any, dim: Any = None, keepdim: bool = False, **options: Any
) -> Any:
    if not keepdim or dim is not None or len(order) > 1:
        return NotImplemented
    return native(input, *order, **options).reshape([1] * input.dim())


@rewrites("variance", "var", "std", "Tensor.var", "Tensor.std")
def _variance(
    native: Any, input: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> Any:
    """Eager divides by zero where there are too few values, and the exporters by a negative number."""
    if not correction or correction <= 1 or isinstance(dim, bool):
        return NotImplemented
    axes = list(range(input.dim())) if dim is None else dim
    count = torch.ones_like(input).sum(axes, keepdim=keepdim)
    variance = input.var(axes, unbiased=False, keepdim=keepdim) * count / (count - correction).clamp(min=0.0)
    return variance.sqrt() if native.__name__ == "std" else variance


@rewrites("cosine_similarity", "cosine_similarity")
def _cosine_similarity(native: Any, x1: Any, x2: Any, *args: Any, **options: Any) -> Any:
    if not is_tracing() or x1.shape == x2.shape:
        return NotImplemented
    return native(*torch.broadcast_tensors(x1, x2), *args, **options)  # type: ignore[no-untyped-call]


@rewrites("pairwise_distance", "pairwise_distance")
def _pairwise_distance(
    native: Any, x1: Any, x2: Any, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Any:
    return torch.linalg.vector_norm(x1 - x2 + eps, p, -1, keepdim) if is_tracing() else NotImplemented


@rewrites("matrix_power", "matrix_power", "linalg.matrix_power", "Tensor.matrix_power")
def _matrix_power(native: Any, input: Any, n: int) -> Any:
    if has_size(n) or n < 0:
        return NotImplemented
    steps = torch.arange(input.shape[-1])
    identity = torch.zeros_like(input) + (steps[:, None] == steps).to(input.dtype)
    return functools.reduce(torch.matmul, [input] * n) if n else identity


@rewrites("cumsum", "cumsum", "Tensor.cumsum")
def _cumsum(native: Any, input: Any, *args: Any, **options: Any) -> Any:
    """Eager counts bools as int64, and ONNX has no CumSum of them."""
    if not is_tracing() or input.dtype != torch.bool:
        return NotImplemented
    return native(input.long(), *args, **options)


@rewrites("index_put", "index_put", "Tensor.index_put")
def _index_put(native: Any, input: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    """A mask picks no element twice, so to accumulate through it is to add."""
    if not (is_tracing() and accumulate and [index.dtype for index in indices] == [torch.bool]):
        return NotImplemented
    unpicked, zeros = input.dim() - indices[0].dim(), torch.zeros_like(input)
    if values.dim() > unpicked:
        return input + native(zeros, indices, values)
    return input + torch.where(indices[0][(..., *[None] * unpicked)], values, zeros)


@rewrites("repeat_interleave", "repeat_interleave", "Tensor.repeat_interleave")
def _repeat_interleave(native: Any, input: Any, repeats: Any, dim: int | None = None) -> Any:
    if not is_tracing() or dim is None:
        return NotImplemented
    if not isinstance(repeats, torch.Tensor):
        # The exporter adds the rank to a negative dim in place, and so changes each later use of that constant.
        return native(input, repeats, dim + input.dim()) if dim < 0 else NotImplemented
    if not repeats.dim():
        return input.index_select(dim, torch.arange(input.shape[dim] * repeats) // repeats)
    ends: Any = repeats.expand(input.shape[dim]).cumsum(0)
    return input.index_select(dim, (torch.arange(ends[-1])[:, None] >= ends).sum(1))


@rewrites("pad_packed", "_pad_packed_sequence")
def _pad_packed(native: Any, data: Any, sizes: Any, batch_first: bool, value: float, length: Any) -> Any:
    """The graph pads to the length of the input, where eager stops at the longest row."""
    if not (is_tracing() and is_size(length)):
        return NotImplemented
    padded, lengths = native(data, sizes, batch_first, value, length)
    # The graph has them as int32, where the exporter believes that no cast is needed.
    return sliced(padded, int(batch_first), 0, lengths.double().max().long()), lengths


@rewrites("tensor_split", "tensor_split", "Tensor.tensor_split")
def _tensor_split(native: Any, input: Any, sections: Any, dim: int = 0) -> Any:
    """dynamo freezes the number of pieces that get an extra element."""
    length = input.shape[dim]
    if is_tracing() or type(sections) is not int or not is_size(length):
        return NotImplemented
    ends = [0]
    for piece in range(sections):
        ends.append(ends[-1] + (length + sections - 1 - piece) // sections)
    return tuple(sliced(input, dim, start, end) for start, end in zip(ends, ends[1:]))


@rewrites("circular_crop", "F.pad")
def _circular_crop(native: Any, input: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    if not is_tracing() or mode != "circular" or has_size(pad) or min(pad) >= 0:
        return NotImplemented
    cropped = native(input, [min(amount, 0) for amount in pad], value=0.0)
    return native(cropped, [max(amount, 0) for amount in pad], mode)


@rewrites("batch_norm", "F.batch_norm")
def _batch_norm(native: Any, input: Any, mean: Any, variance: Any, **options: Any) -> Any:
    """In training mode, dynamo's graph uses the running statistics, if there are any, and not the batch's."""
    is_wrong = not is_tracing() and options.get("training") and mean is not None
    return native(input, None, None, **options) if is_wrong else NotImplemented


@rewrites("empty_bags", "F.embedding_bag")
def _empty_bags(native: Any, input: Any, weight: Any, **options: Any) -> Any:
    starts = options.get("offsets")
    if not is_tracing() or starts is None or options["mode"] != "max":
        return NotImplemented
    if not options["include_last_offset"]:
        starts = torch.cat([starts, torch.ones_like(input, dtype=starts.dtype).sum(0, keepdim=True)])
    return native(input, weight, **options).masked_fill((starts[1:] == starts[:-1])[:, None], 0.0)


@rewrites("divisor_override", "F.avg_pool2d", "F.avg_pool3d")
def _divisor_override(
    native: Any,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if not divisor_override or ceil_mode:
        return NotImplemented
    area = math.prod(each(kernel_size, spatial_rank(native)))
    return native(input, kernel_size, stride or kernel_size, padding) * (area / divisor_override)


@rewrites("dilated_max_pool", *(f"F.max_pool{rank}d" for rank in (1, 2, 3)))
def _dilated_max_pool(native: Any, input: Any, *args: Any, **options: Any) -> Any:
    """Such a window can meet only padding, for which onnxruntime gives the lowest float."""
    if not any(each(options.get("padding", 0), 1)) or set(each(options.get("dilation", 1), 1)) == {1}:
        return NotImplemented
    pooled = native(input, *args, **options)
    return pooled.masked_fill(pooled <= torch.finfo(input.dtype).min, -math.inf)


@rewrites("inverse_transform", "fft.irfftn", "fft.hfftn")
def _inverse_transform(native: Any, input: Any, s: Any = None, dim: Any = None, **options: Any) -> Any:
    """dynamo freezes whether the last axis is padded or cropped."""
    if is_tracing() or s is None or dim is not None or input.is_complex():
        return NotImplemented
    bins = s[-1] // 2 + 1
    return native(torch.nn.functional.pad(input, (0, bins))[..., :bins], s, **options)
