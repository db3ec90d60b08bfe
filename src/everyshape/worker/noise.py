"""Give a model's random draws the numbers that its graph's are given."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from everyshape.internals.torch import Operator, intercepting
from everyshape.protocol.errors import LibraryError
from everyshape.protocol.noise import noise_table
from everyshape.worker.data_flow import DataFlow
from everyshape.worker.errors import calls_torch
from everyshape.worker.places import here

_NORMAL, _UNIFORM = ("randn", "randn_like", "normal"), ("rand", "rand_like", "uniform")


def unused_draws(call: Callable[[], Mapping[str, Any]]) -> set[str] | None:
    """The lines of a call whose draws reach none of its outputs. None where no other does either.

    Many models draw a number that only training uses.
    """
    flow = _DrawFlow()
    with contextlib.suppress(LibraryError), intercepting(flow):
        used = flow.sources_of(list(call().values()))
        return flow.places - used if used else None
    return None


class _DrawFlow(DataFlow):
    """Follows each draw as if it were an input."""

    def __init__(self) -> None:
        super().__init__({})
        self.places: set[str] = set()

    def __call__(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        result = super().__call__(operator, arguments, keywords)
        if operator.name in (*_NORMAL, *_UNIFORM):
            self.places.add(place := _place())
            self.mark(result, self.sources_of(result) | {place})
        return result


class FixedNoise:
    """Intercepts the operators of one call. The draws at `unused` places are in no graph, and get no number."""

    def __init__(self, unused: Collection[str]) -> None:
        self._unused, self.count = unused, 0

    def __call__(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        result, name = calls_torch(operator.function, *arguments, **keywords), operator.name
        if name not in (*_NORMAL, *_UNIFORM) or _place() in self._unused:
            return result
        unit = torch.from_numpy(np.resize(noise_table(self.count, name in _NORMAL), tuple(result.shape)))
        self.count += 1
        if name == "normal":
            mean, deviation = (operator.argument(word, arguments, keywords) for word in ("mean", "std"))
            unit = unit * deviation + mean
        elif name == "uniform":
            low, high = (operator.argument(word, arguments, keywords) for word in ("from", "to"))
            unit = unit * (high - low) + low
        return result.copy_(unit)


def _place() -> str:
    place = here({})
    return f"{place.file}:{place.line}"
