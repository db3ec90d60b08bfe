"""Which of torch's public functions a model calls."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from everyshape.internals.torch import has_function_modes
from everyshape.protocol.reference import modes_in
from everyshape.worker.errors import calls_torch


@contextlib.contextmanager
def noting_functions() -> Iterator[dict[str, list[str]]]:
    """Each by its name within torch, where a method counts as the function, with the modes that it was given."""
    called: dict[str, list[str]] = {}
    if not has_function_modes():
        yield called
        return

    class Mode(torch.overrides.TorchFunctionMode):
        """Notes each call, and makes it."""

        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            name = torch.overrides.resolve_name(function) or ""
            modes = called.setdefault(name.removeprefix("torch.").removeprefix("Tensor."), [])
            modes += modes_in([*args, *(kwargs or {}).values()], kwargs or {}) - set(modes)
            return calls_torch(function, *args, **(kwargs or {}))

    with Mode():
        yield called
