"""Rewrites of what reads sizes, computes with them, or depends on their being 0 or 1."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from everyshape import workarounds
from everyshape.internals.torch import is_unbacked
from everyshape.remedies.rewrites.table import each, has_size, is_size, is_tracing, rewrites, sliced

_HALVES = (torch.float16, torch.bfloat16)


@rewrites("floor_divide", "Tensor.__floordiv__", "Tensor.floor_divide", "floor_divide")
def _floor_divide(native: Any, input: Any, other: Any) -> Any:
    return workarounds.floor_divide(input, other) if is_tracing() else NotImplemented


@rewrites("floor_divide", "Tensor.__rfloordiv__")
def _floor_divide_by(native: Any, input: Any, other: Any) -> Any:
    return _floor_divide(native, other, input)


@rewrites("in_place", *(f"Tensor.{name}_" for name in ("add", "sub", "mul")))
def _in_place(native: Any, input: Any, other: Any) -> Any:
    """`size += 1` makes a new int, but changes a traced size in place, under all of its names."""
    return getattr(input, native.__name__.rstrip("_"))(other) if is_size(input) else NotImplemented


@rewrites("data", "Tensor.data.__get__")
def _data(native: Any, input: Any) -> Any:
    return input.detach() if is_tracing() else NotImplemented


@rewrites("item", "Tensor.item")
def _item(native: Any, input: Any) -> Any:
    return input.reshape(()) if is_tracing() else NotImplemented


@rewrites("item", "Tensor.tolist")
def _tolist(native: Any, input: Any) -> Any:
    return list(input.unbind(0)) if is_tracing() and input.dim() == 1 else NotImplemented


@rewrites("tensor", "tensor", "as_tensor")
def _tensor(native: Any, data: Any, dtype: Any = None, device: Any = None) -> Any:
    """The tracer takes `torch.tensor([h, w])` for a constant."""
    if not (is_tracing() and _holds_a_number(data)):
        return NotImplemented
    if isinstance(data, torch.Tensor):
        return data.to(dtype or data.dtype)
    parts = [
        _tensor(native, part, dtype) if _holds_a_number(part) else native(part, dtype=dtype) for part in data
    ]
    common = functools.reduce(torch.promote_types, (part.dtype for part in parts))
    return torch.stack([part.to(common) for part in parts])


@rewrites("tensor", "Tensor.new_tensor")
def _new_tensor(native: Any, input: Any, data: Any, dtype: Any = None, device: Any = None) -> Any:
    return _tensor(torch.tensor, data, dtype or input.dtype)


def _holds_a_number(data: Any) -> bool:
    if isinstance(data, (tuple, list)):
        return any(map(_holds_a_number, data))
    return isinstance(data, torch.Tensor) and data.dim() == 0


def _memory_order(input: Any) -> list[int] | None:
    """A tensor's axes as they lie in memory, the outermost first. None where it has gaps or overlaps."""
    axes = list(range(input.dim()))
    if input.is_contiguous():
        return axes
    axes.sort(key=input.stride, reverse=True)
    return axes if input.permute(axes).is_contiguous() else None


@rewrites("as_strided", "Tensor.stride")
def _stride(native: Any, input: Any, dim: int | None = None) -> Any:
    if not is_tracing() or (order := _memory_order(input)) is None:
        return NotImplemented
    inner = (order[order.index(axis) + 1 :] for axis in range(input.dim()))
    strides = tuple(math.prod(input.shape[axis] for axis in axes) for axes in inner)
    return strides if dim is None else strides[dim]


@rewrites("as_strided", "Tensor.as_strided", "as_strided")
def _as_strided(native: Any, input: Any, size: Any, stride: Any, storage_offset: Any = None) -> Any:
    """A graph lays every tensor out contiguously, so the axes are first put in the order of eager's memory."""
    if (order := _memory_order(input)) is None or input.storage_offset():
        return NotImplemented
    if not is_tracing():
        is_right = input.is_contiguous()
        return NotImplemented if is_right else native(input.permute(order), size, stride, storage_offset)
    index: Any = 0 if storage_offset is None else storage_offset
    for axis, (count, step) in enumerate(zip(size, stride)):
        index = index + (torch.arange(count) * step).reshape([-1] + [1] * (len(size) - axis - 1))
    return input.permute(order).reshape(-1).index_select(0, index.reshape(-1)).reshape(list(size))


@rewrites("flatten", "Tensor.flatten", "flatten")
def _flatten(native: Any, input: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    """The exporter writes -1 for the new size, which is ambiguous where another size is 0."""
    if not (is_tracing() and input.dim() and isinstance(start_dim, int)):
        return NotImplemented
    start, end, shape = start_dim % input.dim(), end_dim % input.dim() + 1, list(input.shape)
    sizes = [*shape[:start], math.prod(shape[start:end]), *shape[end:]]
    # onnxruntime's optimiser would put the -1 back, unless there are two sizes that it cannot work out.
    return input.reshape([size + (shape[0] - shape[0]) for size in sizes])


@rewrites("squeeze", "Tensor.squeeze", "squeeze")
def _squeeze(native: Any, input: Any, dim: Any = None) -> Any:
    """Squeeze the axes that have size 1 in the example, so that the rank is known. Other ranks need `Regions`."""
    axes = range(input.dim()) if dim is None else each(dim, 1)
    # dynamo has no example of a size that the data or a loop decides.
    known = [axis for axis in axes if input.dim() and not is_unbacked(input.shape[axis])]
    ones = [axis for axis in known if input.shape[axis] == 1]
    return workarounds.squeeze(input, ones) if ones else input


@rewrites("chunk", "Tensor.chunk", "chunk")
def _chunk(native: Any, input: Any, chunks: int, dim: int = 0) -> Any:
    """The number of pieces is that of the example."""
    length = input.shape[dim]
    if not is_size(length) or has_size(chunks):
        return NotImplemented
    width = (length + chunks - 1) // chunks
    starts = [piece * width for piece in range(chunks)]
    return tuple(sliced(input, dim, start, start + width) for start in starts if start < length)


@rewrites("cross", "cross", "Tensor.cross")
def _cross(native: Any, input: Any, other: Any, dim: int | None = None) -> Any:
    """Without a dim, eager takes the first axis of size 3 and the exporters the last. Other axes need `Regions`."""
    threes = [axis for axis, size in enumerate(input.shape) if size == 3] if dim is None else []
    return native(input, other, dim=threes[0]) if threes else NotImplemented


@rewrites("arange", "arange")
def _arange(native: Any, *bounds: Any, dtype: Any = None, **options: Any) -> Any:
    """ONNX has no Range of 16-bit floats."""
    return native(*bounds, dtype=torch.float32, **options).to(dtype) if dtype in _HALVES else NotImplemented


@rewrites("linspace", "linspace")
def _linspace(native: Any, start: Any, end: Any, steps: Any, **options: Any) -> Any:
    options = {name: value for name, value in options.items() if name not in ("layout", "requires_grad")}
    return workarounds.linspace(start, end, steps, **options) if is_size(steps) else NotImplemented
