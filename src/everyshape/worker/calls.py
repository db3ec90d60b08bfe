"""An example call of a model: the tensors in its arguments, their dynamic axes, and the call with other tensors."""

from __future__ import annotations

import copy
import dataclasses
import enum
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import torch

from everyshape.internals.torch import describe_dim, pytree_children
from everyshape.protocol.example import Dynamic, Example
from everyshape.spec.tensors import ITEM_BYTES
from everyshape.worker.trees import cache_parts, count_tokens, dtype_name, from_torch

# Arguments may be any objects, so the search for tensors in them stops at this depth.
_DEEPEST = 12


class ExampleCall:
    """The `arguments` of a call by name. They may be any tree of lists, dicts, dataclasses, caches and objects."""

    def __init__(self, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        names = parameter_names(module)
        self.positional = [names[i] if i < len(names) else f"input{i}" for i in range(len(args))]
        self.arguments = {**dict(zip(self.positional, args)), **kwargs}
        given = {**_defaults(module), **self.arguments}
        # The Python numbers among them and among the defaults, of which an exporter may make inputs.
        self.numbers = {name: value for name, value in given.items() if type(value) in (bool, int, float)}

    def tensors(self) -> dict[str, torch.Tensor]:
        found: dict[str, torch.Tensor] = {}
        _replaced(self.arguments, found.setdefault, "", ())
        return found

    def filled(
        self, tensors: Mapping[str, Any], constants: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The args and kwargs with these tensors and constants. Containers are new, since a model may fill them."""
        numbers = {name: tensor for name, tensor in tensors.items() if name in self.numbers}
        # The tracer gives the model a tensor for each number.
        if not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            numbers = {name: tensor.item() for name, tensor in numbers.items()}
        arguments = {**_replaced(self.arguments, tensors.get, "", ()), **numbers, **constants}
        count_tokens(arguments)
        return [arguments.pop(name) for name in self.positional], arguments


def parameter_names(module: Any) -> list[str]:
    """The parameters of `forward` that can be given by position."""
    if isinstance(module, torch.jit.ScriptModule):
        forward: Any = module.forward
        return [argument.name for argument in forward.schema.arguments[1:]]
    try:
        parameters = inspect.signature(module.forward).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _defaults(module: Any) -> dict[str, Any]:
    try:
        return {name: p.default for name, p in inspect.signature(module.forward).parameters.items()}
    except (TypeError, ValueError):
        return {}


def split_example(made: Any) -> tuple[Any, ExampleCall | None, Any]:
    """The module, its example call and its `dynamic_shapes`, from a module or from a tuple that starts with one.

    The tuple goes on with args, kwargs or both, and then perhaps `dynamic_shapes`.
    """
    if not (isinstance(made, tuple) and len(made) > 1 and isinstance(made[0], torch.nn.Module)):
        return made, None, None
    module, *rest = made
    args = () if isinstance(rest[0], Mapping) else rest.pop(0)
    args = args if isinstance(args, tuple) else (args,)
    return module, ExampleCall(module, args, (rest.pop(0) if rest else None) or {}), (rest or [None])[0]


def _replaced(value: Any, swap: Callable[[str, Any], Any], path: str, above: tuple[int, ...]) -> Any:
    if isinstance(value, torch.Tensor):
        return swap(path, value)
    parts = None if id(value) in above or len(above) > _DEEPEST else _parts(value)
    if parts is None:
        return value
    indexed = isinstance(value, (tuple, list)) and not hasattr(value, "_fields")
    steps = (f"[{key}]" for key in parts) if indexed else (f".{word}" for word in _words(parts))
    made = {
        key: _replaced(child, swap, (path + step).lstrip("."), (*above, id(value)))
        for (key, child), step in zip(parts.items(), steps)
    }
    if isinstance(value, (tuple, list)):
        return type(value)(made.values()) if indexed else type(value)(*made.values())
    other = copy.copy(value)
    for key, child in made.items():
        if isinstance(value, Mapping):
            other[key] = child
        else:
            object.__setattr__(other, key, child)
    return other


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, (tuple, list)):
        return dict(zip(getattr(value, "_fields", range(len(value))), value))
    if isinstance(value, Mapping):
        # The copy of a mapping that wraps a dict has a dict of its own.
        return dict(value) if hasattr(value, "__setitem__") else None
    if callable(value) or isinstance(value, (enum.Enum, ModuleType)):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return cache_parts(value) or getattr(value, "__dict__", None) or None


def _words(keys: Mapping[Any, Any]) -> Iterator[str]:
    """A different word for each key, to stand in a path."""
    taken: set[str] = set()
    for key in keys:
        word = re.sub(r"\W+", "_", str(key)) or "_"
        while word in taken:
            word += "_"
        taken.add(word)
        yield word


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
