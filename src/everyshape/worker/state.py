"""Find and undo what a call changes in a model, so that every input runs on the model as it was built."""

from __future__ import annotations

import abc
import collections
import contextlib
import operator
from collections.abc import Iterator
from types import MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
import torch

from everyshape.internals.torch import module_tables, version_of
from everyshape.sources.user_code import is_model_code

_TORCHS_OWN = frozenset(vars(torch.nn.Module()))
# Objects of these packages hold no state of the model.
_SKIPPED_PACKAGES = ("builtins", "logging", "torch")
# State is checked after every call, so the search for it stops at this depth and skips longer containers.
_DEPTH = 4
_MOST_ITEMS = 10_000
# A write through `.data` leaves no other trace, so a tensor up to this size is compared after each call.
_COMPARED_ELEMENTS = 1 << 16
# Parameters are many and seldom written, so only tiny ones are compared.
_COMPARED_PARAMETER_ELEMENTS = 64
# Parameters are seldom written, and beyond this it is better to build the model again than to keep a copy.
_COPIED_PARAMETER_BYTES = 1 << 26


class StateLost(Exception):
    """A parameter was written that is too large to have been copied."""


class _Part(abc.ABC):
    """One mutable object in a model, and what it held at first."""

    @abc.abstractmethod
    def changed(self) -> list[str]:
        """The paths of the attributes that are not as they were."""

    @abc.abstractmethod
    def restore(self) -> None: ...


class _Table(_Part):
    """A dict, which may be that of an object's attributes."""

    def __init__(self, prefix: str, table: dict[Any, Any]) -> None:
        self._prefix, self._table, self._first = prefix, table, dict(table)

    def changed(self) -> list[str]:
        now, first = self._table, self._first
        if len(now) == len(first) and all(map(operator.is_, now.values(), first.values())):
            return []
        keys = [key for key in {**first, **now} if now.get(key, self) is not first.get(key, self)]
        return [f"{self._prefix}{key}" for key in keys] or [self._prefix.rstrip(".")]

    def restore(self) -> None:
        self._table.clear()
        self._table.update(self._first)


class _Attributes(_Part):
    """The slots of an object, or the variables of a class."""

    def __init__(self, prefix: str, owner: object) -> None:
        self._prefix, self._owner = prefix, owner
        self._first = self._read()

    def _read(self) -> dict[str, Any]:
        return dict(vars(self._owner)) if isinstance(self._owner, type) else attributes_of(self._owner)

    def _names(self) -> list[str]:
        now = self._read()
        return [
            name for name in {**self._first, **now} if now.get(name, self) is not self._first.get(name, self)
        ]

    def changed(self) -> list[str]:
        return [self._prefix + name for name in self._names()]

    def restore(self) -> None:
        plain: Any = type if isinstance(self._owner, type) else object
        for name in self._names():
            if name in self._first:
                plain.__setattr__(self._owner, name, self._first[name])
            else:
                plain.__delattr__(self._owner, name)


class _Items(_Part):
    """A list, a deque or a set."""

    def __init__(self, path: str, items: Any) -> None:
        self._path, self._items, self._first = path, items, list(items)

    def changed(self) -> list[str]:
        same = len(self._items) == len(self._first) and all(map(operator.is_, self._items, self._first))
        return [] if same else [self._path]

    def restore(self) -> None:
        self._items.clear()
        if isinstance(self._items, set):
            self._items.update(self._first)
        else:
            self._items.extend(self._first)


class _Array(_Part):
    """A numpy array."""

    def __init__(self, path: str, array: Any) -> None:
        self._path, self._array, self._first = path, array, array.copy()

    def changed(self) -> list[str]:
        return [] if self._array.tobytes() == self._first.tobytes() else [self._path]

    def restore(self) -> None:
        self._array[...] = self._first


class _Values(_Part):
    """A tensor."""

    def __init__(self, path: str, tensor: torch.Tensor, copied: bool) -> None:
        self._path, self._tensor = path, tensor
        self._first = tensor.detach().clone() if copied else None
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        small = tensor.numel() <= (_COMPARED_PARAMETER_ELEMENTS if is_parameter else _COMPARED_ELEMENTS)
        self._compared = self._first is not None and small and torch.equal(tensor, self._first)
        self._mark = self._read_mark()

    def _read_mark(self) -> tuple[int, int]:
        return version_of(self._tensor), self._tensor.data_ptr()

    def changed(self) -> list[str]:
        same = self._read_mark() == self._mark
        if same and self._compared:
            assert self._first is not None
            same = torch.equal(self._tensor, self._first)
        return [] if same else [self._path]

    def restore(self) -> None:
        if self._first is None:
            raise StateLost
        if self._tensor.shape == self._first.shape and self._tensor.is_contiguous():
            self._tensor.data.copy_(self._first)  # In place, since other tensors may be views of it.
        else:
            self._tensor.data = self._first.clone()
        self._mark = self._read_mark()


class InitialState:
    """A module's attributes, buffers and parameters as they are now, and the containers and objects among them."""

    def __init__(self, module: torch.nn.Module, copy_parameters: bool = False) -> None:
        size = sum(p.numel() * p.element_size() for p in module.parameters())
        self._copies_parameters = copy_parameters or size <= _COPIED_PARAMETER_BYTES
        self._seen: set[int] = set()
        self._parts = [part for path, each in module.named_modules() for part in self._in_module(path, each)]

    def changes(self) -> list[_Part]:
        return [part for part in self._parts if part.changed()]

    def restore(self) -> bool:
        """Undo every change, and say whether there was one. Raises StateLost."""
        changes = self.changes()
        for part in changes:
            part.restore()
        return bool(changes)

    def _in_module(self, path: str, module: torch.nn.Module) -> Iterator[_Part]:
        prefix, tables = f"{path}." if path else "", module_tables(module)
        for table in tables:
            yield _Table(prefix, table)
        held = {
            **{name: value for name, value in vars(module).items() if name not in _TORCHS_OWN},
            **dict(module.named_parameters(recurse=False)),
            **dict(module.named_buffers(recurse=False)),
        }
        forward = getattr(vars(type(module)).get("forward"), "__code__", None)
        if forward and is_model_code(forward.co_filename) and id(type(module)) not in self._seen:
            self._seen.add(id(type(module)))
            yield _Attributes(f"{type(module).__name__}.", type(module))
            held.update({name: v for name, v in vars(type(module)).items() if not name.startswith("__")})
        for name, value in held.items() if tables else module.named_buffers(recurse=False):
            yield from self._in_value(prefix + name, value, _DEPTH)

    def _in_value(self, path: str, value: Any, depth: int) -> Iterator[_Part]:
        kind = type(value)
        if (
            id(value) in self._seen
            or not depth
            or issubclass(kind, (torch.nn.Module, ModuleType, type, str, int))
        ):
            return
        self._seen.add(id(value))
        children: dict[Any, Any] = {}
        if issubclass(kind, torch.Tensor):
            if value.layout == torch.strided and value.device.type == "cpu" and not value.is_quantized:
                yield _Values(
                    path, value, self._copies_parameters or not isinstance(value, torch.nn.Parameter)
                )
        elif kind is np.ndarray:
            if value.size <= _COMPARED_ELEMENTS:
                yield _Array(path, value)
        elif issubclass(kind, (dict, list, tuple, set, collections.deque)):
            if len(value) > _MOST_ITEMS:
                return
            if kind in (dict, collections.OrderedDict, collections.defaultdict, collections.Counter):
                yield _Table(f"{path}.", value)
            elif kind in (list, set, collections.deque):
                yield _Items(path, value)
            children = dict(value.items() if issubclass(kind, dict) else enumerate(value))
        elif not callable(value) and kind.__module__.partition(".")[0] not in _SKIPPED_PACKAGES:
            children = attributes_of(value)
            yield _Attributes(f"{path}.", value)
        for key, child in children.items():
            yield from self._in_value(f"{path}.{key}", child, depth - 1)


def attributes_of(value: object) -> dict[str, Any]:
    """An object's own attributes and slots, read past any `__getattr__` or property that its class has."""
    found: dict[str, Any] = {}
    for owner in type(value).__mro__:
        for name, member in vars(owner).items():
            is_slot = isinstance(member, MemberDescriptorType) and "__slots__" in vars(owner)
            if is_slot or (
                name == "__dict__" and type(member).__module__ == "builtins" and type(member) is not property
            ):
                with contextlib.suppress(AttributeError):
                    held = member.__get__(value)
                    found.update({name: held} if is_slot else held)
    return found
