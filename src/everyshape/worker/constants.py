"""The integers that a model's code mentions. A size that is treated specially is usually one of them."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch

from everyshape.worker.code import is_model_code

_MOST = 200


@contextlib.contextmanager
def collect_constants(module: torch.nn.Module, into: list[int]) -> Iterator[None]:
    """Fill `into` from the model's code that runs in the block, and from its modules' attributes."""
    seen: set[CodeType] = set()
    found: list[Any] = []

    def note(frame: FrameType, event: str, _: object) -> None:
        code = frame.f_code
        if event == "call" and code not in seen:
            seen.add(code)
            if is_model_code(code.co_filename):
                found.extend(code.co_consts)
                found.extend(frame.f_globals.get(name) for name in code.co_names)
                found.extend(frame.f_locals.values())

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(previous)
    for part in module.modules():
        for owner in (part, type(part)):
            found.extend(value for name, value in vars(owner).items() if not name.startswith("_"))
    flat = [item for value in found for held in _contents(value) for item in _contents(held)]
    into.extend(list(dict.fromkeys(abs(n) for n in flat if type(n) is int and abs(n) > 1))[:_MOST])


def _contents(value: Any) -> list[Any]:
    """What a container or a configuration object holds, or else the value itself."""
    if type(value) in (tuple, list, frozenset):
        return list(value)[:_MOST]
    if isinstance(value, dict):
        return list(itertools.islice(value.values(), _MOST))
    if callable(value) or isinstance(value, (torch.Tensor, ModuleType)) or not hasattr(value, "__dict__"):
        return [value]
    return list(itertools.islice(vars(value).values(), _MOST))
