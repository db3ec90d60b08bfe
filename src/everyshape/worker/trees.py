"""Between torch's nested values and the flat, named tensors that graphs and messages hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch

from everyshape.internals.torch import pytree_children
from everyshape.protocol.tensor import Tensor
from everyshape.worker.caches import cache_parts


def to_torch(tensor: Tensor) -> torch.Tensor:
    return torch.from_numpy(tensor.array.copy()).to(getattr(torch, tensor.dtype))


def from_torch(value: Any) -> Tensor:
    tensor = torch.as_tensor(value).detach().cpu()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_complex():
        # ONNX has no complex arithmetic, so exporters give the real and imaginary parts a last axis.
        tensor = torch.stack([tensor.real, tensor.imag], -1)
    dtype = str(tensor.dtype).removeprefix("torch.")
    widen = tensor.is_floating_point() and dtype not in ("float16", "float32", "float64")
    return Tensor(dtype, (tensor.float() if widen else tensor).numpy().copy())


def is_exportable(leaf: object) -> bool:
    """Whether this is a tensor or a number, which may be a symbolic one."""
    return isinstance(leaf, (torch.Tensor, bool, int, float)) or type(leaf).__name__.startswith("Sym")


def flatten(value: Any, opaque: Collection[str] = (), path: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf but None and strings, under its path. Objects such as caches stay whole at the `opaque` paths."""
    children: Any = None
    if isinstance(value, Mapping):
        children = [(str(key), child) for key, child in value.items()]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        children = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, (tuple, list)):
        children = zip(getattr(type(value), "_fields", range(len(value))), value)
    elif value is None or isinstance(value, str):
        return
    elif not is_exportable(value) and (path or "0") not in opaque:
        parts = cache_parts(value)
        children = pytree_children(value) if parts is None else _holding_tensors(parts)
    if children is None:
        yield path or "0", value
    for key, child in children or ():
        step = f"[{key}]" if isinstance(key, int) else f".{key}"
        yield from flatten(child, opaque, path + step if path else str(key))


def _holding_tensors(parts: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [
        (name, part)
        for name, part in parts.items()
        if any(torch.is_tensor(leaf) for _, leaf in flatten(part))
    ]
