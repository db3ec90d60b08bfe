"""Spell out, in the spec language, each test on sizes that a traced run branches on."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch

from everyshape.sources.user_code import installed_name, is_model_code
from everyshape.worker.errors import calls_torch
from everyshape.worker.spelling import LONGEST, SPELLINGS, Ratio

# The usual strides of a convolutional network. A size may be an axis divided by one of them.
_STRIDES = (2, 4, 8, 16, 32)
_ITEM = torch.Tensor.item
# Tensors lack these, so `math.ceil`, `floor` and `trunc` would take a plain number out of the trace.
_NEW: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "__ceil__": lambda x: x.double().ceil().long(),
    "__floor__": lambda x: x.double().floor().long(),
    "__trunc__": lambda x: x.long(),
}


class Branches:
    """Records the tests on sizes in a traced run. `held` has each test, negated where it was false.

    They are guesses: a size is taken for the axis that it equals.
    """

    def __init__(self, axes: Mapping[str, int]) -> None:
        self.held: dict[str, None] = {}
        strided = {
            (size + extra) // stride: f"(({axis} + {extra}) // {stride})"
            for stride in reversed(_STRIDES)
            for extra in (stride - 1, 0)
            for axis, size in axes.items()
        }
        self._sizes = {**strided, **{size: f"({axis})" for axis, size in reversed(list(axes.items()))}}
        # Each tensor is kept beside its text, so that its id is not used again.
        self._texts: dict[int, tuple[Ratio | None, Any]] = {}

    def watching(self) -> Any:
        methods = {
            name: self._spelled(name) for name in SPELLINGS if name in _NEW or hasattr(torch.Tensor, name)
        }
        truth = torch.Tensor.__bool__

        def branch(tensor: torch.Tensor) -> bool:
            taken, ratio = calls_torch(truth, tensor), self._ratio(tensor)
            if ratio:
                test = ratio.over if tensor.dtype == torch.bool else f"{ratio.over} != 0"
                self.held[test if taken else f"not ({test})"] = None
            return taken

        return mock.patch.multiple(torch.Tensor, create=True, __bool__=branch, **methods)  # type: ignore[call-overload]

    def _spelled(self, name: str) -> Callable[..., Any]:
        plain = _NEW.get(name) or getattr(torch.Tensor, name)

        def method(*operands: Any) -> Any:
            result = calls_torch(plain, *operands)
            if _is_number(result):
                ratios = [self._ratio(operand) for operand in operands]
                ratio = SPELLINGS[name](*ratios) if all(ratios) else None
                self._texts[id(result)] = ratio if ratio and len("".join(ratio)) < LONGEST else None, result
            return result

        return method

    def _ratio(self, value: Any) -> Ratio | None:
        if id(value) in self._texts:
            return self._texts[id(value)][0]
        if _is_number(value) and value.dtype == torch.int64:
            size = int(_ITEM(value))
            return Ratio(self._sizes.get(size, f"({size})"))
        return Ratio.of(value) if type(value) in (int, float) else None


@contextlib.contextmanager
def symbolic_sizes(module: torch.nn.Module) -> Iterator[None]:
    """Shadow `len`, `int` and `float` in the model's own code, so that they leave traced and symbolic sizes so."""
    loaded = [vars(each) for each in list(sys.modules.values()) if type(each) is type(sys)]
    local = [names for names in loaded if not installed_name(str(names.get("__file__")))]
    defining = [
        getattr(type(part).forward, "__globals__", {})
        for part in module.modules()
        if not isinstance(part, torch.jit.ScriptModule)
    ]
    own = {id(names): names for names in local if names.get("__file__") and is_model_code(names["__file__"])}
    own.update(
        {id(names): names for names in defining if names and is_model_code(names.get("__file__") or "<cell>")}
    )
    shadows = {
        "len": _symbolic_len,
        "int": _StandIn("int", (int,), {}),
        "float": _StandIn("float", (float,), {}),
    }
    added = [(names, name) for names in own.values() for name in shadows if name not in names]
    for names, name in added:
        names[name] = shadows[name]
    try:
        yield
    finally:
        for names, name in added:
            names.pop(name, None)


def _symbolic_len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() else calls_torch(len, value)


class _StandIn(type):
    """The type of a stand-in for `int` or `float` that leaves a traced size in the trace."""

    def __call__(cls, *arguments: Any) -> Any:
        if len(arguments) == 1 and type(arguments[0]).__name__ in ("SymInt", "SymFloat"):
            convert: Any = torch.sym_int if issubclass(cls, int) else torch.sym_float
            return calls_torch(convert, arguments[0])
        if len(arguments) != 1 or not _is_number(arguments[0]) or arguments[0].dtype == torch.bool:
            return calls_torch(cls.__bases__[0], *arguments)
        is_cut = issubclass(cls, int) and arguments[0].is_floating_point()
        return math.trunc(arguments[0]) if is_cut else arguments[0]

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.__bases__[0])


def _is_number(value: Any) -> bool:
    kinds = (torch.int64, torch.bool, torch.float32, torch.float64)
    return isinstance(value, torch.Tensor) and value.dim() == 0 and value.dtype in kinds
