"""Convert between torch's nested values and the flat, named tensors that graphs and messages hold.

The key-value caches of transformers are recognised by their class names, so that it need not be installed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch

from everyshape.internals.torch import pytree_children
from everyshape.protocol.tensor import Tensor


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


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
    dtype = dtype_name(tensor)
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


def cache_parts(value: Any) -> dict[str, Any] | None:
    """The attributes of a cache, or of one of its layers, that may hold a graph's tensors. None for anything else."""
    kinds = [kind.__name__ for kind in type(value).__mro__ if kind.__module__.startswith("transformers.")]
    if not any("Cache" in name for name in kinds):
        return None
    return {
        name: part
        for name, part in vars(value).items()
        if not name.startswith("_") and (isinstance(part, (torch.Tensor, list, dict)) or cache_parts(part))
    }


def count_tokens(arguments: Mapping[str, Any]) -> None:
    """Set the token count of each sliding-window layer. Its keys hold only the window, so the mask is used."""
    mask, ids = (
        arguments.get(f"decoder_{name}", arguments.get(name)) for name in ("attention_mask", "input_ids")
    )
    for layer in (layer for value in arguments.values() for layer in _layers(value)):
        if isinstance(getattr(layer, "cumulative_length", None), int) and layer.keys is not None:
            has_mask = isinstance(mask, torch.Tensor) and isinstance(ids, torch.Tensor) and mask.dim() == 2
            held = layer.keys.shape[-2] if layer.keys.dim() > 1 else 0
            layer.cumulative_length = mask.shape[1] - ids.shape[1] if has_mask else held


def _layers(cache: Any) -> Iterator[Any]:
    parts = cache_parts(cache) or {}
    yield from parts.get("layers", ())
    if "self_attention_cache" in parts:
        yield from _layers(parts["self_attention_cache"])
