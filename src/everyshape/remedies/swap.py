"""Swap calls of torch's functions for code that exports correctly."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import onnx
import torch

from everyshape.protocol.repair import SLOWER_SWAPS
from everyshape.remedies.base import Call, Proceed, Remedy
from everyshape.remedies.rewrites import REWRITES
from everyshape.remedies.sites import Sites
from everyshape.worker.errors import calls_torch


class Swap(Remedy):
    """`Swap(roll=["Net.forward"])` swaps the rolls that this function makes, and `Swap()` all that it can."""

    def __init__(self, **functions: Sequence[str]) -> None:
        self._functions = functions

    def export(self, call: Call, proceed: Proceed) -> onnx.ModelProto:
        sites = Sites("Swap", self._functions, {r.name for each in REWRITES.values() for r in each})
        if isinstance(call.model, torch.jit.ScriptModule) or not hasattr(
            torch.overrides, "TorchFunctionMode"
        ):
            graph = proceed(call)
        else:
            # Around `forward` alone, so that the exporter's own passes call the real functions.
            with mock.patch.object(call.model, "forward", _swapping(call.model.forward, sites)):
                graph = proceed(call)
        sites.require_all_made()
        return graph


def _swapping(forward: Callable[..., Any], sites: Sites) -> Callable[..., Any]:
    class Swapping(torch.overrides.TorchFunctionMode):
        """Replaces calls that have a rewrite. A mode sees a call however its function was imported."""

        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            for rewrite in REWRITES.get(function, ()):
                is_offered = sites.wanted or rewrite.name not in SLOWER_SWAPS.values()
                change = sites.here(rewrite.name) if is_offered else None
                if change and (result := rewrite(function, args, kwargs)) is not NotImplemented:
                    sites.made(change)
                    return result
            return calls_torch(function, *args, **kwargs)

    @functools.wraps(forward)
    def swapped(*args: Any, **kwargs: Any) -> Any:
        with Swapping():
            return forward(*args, **kwargs)

    return swapped
