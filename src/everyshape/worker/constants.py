"""The integers that a model's code mentions. A size that is treated specially is usually one of them."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, MemberDescriptorType, ModuleType
from typing import Any

import torch

from everyshape.sources.user_code import is_model_code

_MOST = 200


class ConstantCollector:
    """A gatherer of the values that a model's code can see. It runs none of that code to get at them."""

    def __init__(self) -> None:
        self._seen: set[CodeType] = set()
        self._found: list[Any] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        previous = sys.getprofile()
        sys.setprofile(self._note)
        try:
            yield
        finally:
            sys.setprofile(previous)

    def constants(self, module: torch.nn.Module) -> list[int]:
        """The integers that may be sizes."""
        return list(dict.fromkeys(abs(n) for n in self.numbers(module) if type(n) is int and abs(n) > 1))[
            :_MOST
        ]

    def numbers(self, module: torch.nn.Module) -> list[float]:
        """The numbers in the code that ran while it watched, and in the modules' attributes."""
        found = list(self._found)
        for part in module.modules():
            for owner in (part, type(part)):
                found.extend(value for name, value in vars(owner).items() if not name.startswith("_"))
        flat = [item for value in found for held in _contents(value) for item in _contents(held)]
        return [n for n in flat if type(n) in (int, float) and abs(n) < 1e30]

    def _note(self, frame: FrameType, event: str, _: object) -> None:
        code = frame.f_code
        if event == "call" and code not in self._seen:
            self._seen.add(code)
            if is_model_code(code.co_filename):
                self._found.extend(code.co_consts)
                self._found.extend(frame.f_globals.get(name) for name in code.co_names)
                self._found.extend(frame.f_locals.values())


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


def _contents(value: Any) -> list[Any]:
    """What a container or a configuration object holds, or else the value itself."""
    kind = type(value)
    if kind in (tuple, list, frozenset):
        return list(itertools.islice(value, _MOST))
    if issubclass(kind, dict):
        return list(itertools.islice(dict.values(value), _MOST))
    if callable(value) or issubclass(kind, (torch.Tensor, ModuleType, int, float, str)):
        return [value]
    return list(itertools.islice(attributes_of(value).values(), _MOST))
