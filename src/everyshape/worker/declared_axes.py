"""Read an example call and its `dynamic_shapes` as the tensors and dynamic axes under their paths."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from everyshape.internals.torch import describe_dim, pytree_children
from everyshape.protocol.example import Dynamic, Example
from everyshape.spec.tensors import ITEM_BYTES
from everyshape.worker.calls import ExampleCall
from everyshape.worker.trees import cache_parts, dtype_name, from_torch


def example_of(call: ExampleCall, dynamic_shapes: Any) -> Example:
    """A call's tensors and dynamic axes by path, less those that no spec can describe, such as complex ones."""
    tensors = {
        path: tensor
        for path, tensor in call.tensors().items()
        if dtype_name(tensor) in ITEM_BYTES and tensor.layout == torch.strided
    }
    arrays = {path: from_torch(tensor) for path, tensor in tensors.items()}
    if dynamic_shapes is None:
        return Example(arrays)
    # One tensor may be passed twice, so its declarations are taken in turn.
    declared: dict[int, list[dict[int, Dynamic]]] = {}
    for tensor, axes in _declared_axes(call.arguments, dynamic_shapes):
        declared.setdefault(id(tensor), []).append(axes)
    return Example(arrays, {path: (declared.get(id(x)) or [{}]).pop(0) for path, x in tensors.items()})


def _declared_axes(value: Any, shapes: Any) -> Iterator[tuple[torch.Tensor, dict[int, Dynamic]]]:
    """Each tensor of a tree, with what the tree of shapes declares in the same place."""
    by_key = shapes if isinstance(shapes, Mapping) else dict(enumerate(shapes or ()))
    if isinstance(value, torch.Tensor):
        axes = {axis % max(value.dim(), 1): _dynamic(dim) for axis, dim in by_key.items()}
        yield value, {axis: dynamic for axis, dynamic in axes.items() if dynamic}
        return
    parts = value if isinstance(value, Mapping) else None
    # A cache's children are those registered with torch's pytree, or else its attributes.
    children = parts.items() if parts else pytree_children(value) or (cache_parts(value) or {}).items()
    for index, (key, child) in enumerate(children):
        own = by_key.get(key if isinstance(shapes, Mapping) and key in shapes else index)
        yield from _declared_axes(child, own if isinstance(own, (Mapping, tuple, list)) else None)


def _dynamic(dim: Any) -> Dynamic | None:
    if isinstance(dim, str):
        return Dynamic(dim)
    described = describe_dim(dim)
    return described and Dynamic(*described)
