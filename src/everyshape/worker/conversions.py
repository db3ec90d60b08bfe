"""Record, or override, each size and value that Python takes out of a traced tensor."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

import torch

from everyshape.protocol.watcher import Conversion
from everyshape.worker.errors import calls_torch
from everyshape.worker.places import here

_CONVERSIONS = ("__bool__", "__int__", "__index__", "__float__", "__len__", "__iter__", "item", "tolist")
_ITEM = torch.Tensor.item


class Conversions:
    """A watcher of what Python takes out of tensors. `taken` has a key for each occasion.

    Those whose key is in `frozen` get that value instead.
    """

    def __init__(self, paths: Mapping[int, str], frozen: Mapping[str, Any]) -> None:
        self.taken: dict[str, Conversion] = {}
        self._paths, self._frozen = paths, frozen
        self._counts: collections.Counter[str] = collections.Counter()
        self._depth = 0

    def watching(self) -> Any:
        # A slice converts its bounds too, but the tracer follows those.
        methods = {name: self._watched(name) for name in (*_CONVERSIONS, "__getitem__", "__setitem__")}
        return mock.patch.multiple(torch.Tensor, **methods)  # type: ignore[call-overload]

    def _watched(self, name: str) -> Callable[..., Any]:
        plain = getattr(torch.Tensor, name)

        def method(*arguments: Any) -> Any:
            self._depth += 1
            try:
                value = calls_torch(plain, *arguments)
            finally:
                self._depth -= 1
            if self._depth or name not in _CONVERSIONS:
                return value
            if name == "__iter__":
                rows = list(value)
                return iter(
                    [calls_torch(rows.__getitem__, index) for index in range(self._take(name, len(rows)))]
                )
            return self._take(name, _ITEM(value) if isinstance(value, torch.Tensor) else value)

        return method

    def _take(self, name: str, value: Any) -> Any:
        where = here(self._paths)
        site = f"{where.module} {where.file}:{where.line} {name}"
        self._counts[site] += 1
        key = f"{site} {self._counts[site]}"
        self.taken[key] = Conversion(where, value)
        return self._frozen.get(key, value)
