"""What rewritten code calls, to compute with a size and keep it dynamic."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from everyshape.internals.torch import unscripted
from everyshape.remedies.rewrites.table import has_size, is_size, is_tracing
from everyshape.remedies.sites import Sites
from everyshape.remedies.symbolic_source import CONVERSIONS

NAMES = frozenset({*CONVERSIONS, "branch", "script_if_tracing"})
_SYMBOLS = tuple(getattr(torch, name) for name in ("SymInt", "SymFloat", "SymBool") if hasattr(torch, name))


def _is_traced(value: Any) -> bool:
    return is_tracing() and isinstance(value, torch.Tensor) and all(int(size) == 1 for size in value.shape)


def _is_number(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return is_tracing() and value.dim() == 0 and value.dtype != torch.bool
    return type(value) in (int, float, *_SYMBOLS[:2])


def _as_tensors(*numbers: Any) -> list[torch.Tensor]:
    tensors = [number if torch.is_tensor(number) else torch.tensor(number) for number in numbers]
    dtype = functools.reduce(torch.promote_types, (tensor.dtype for tensor in tensors))
    return [tensor.to(dtype) for tensor in tensors]


def _choose(test: Any, one: Any, other: Any) -> Any:
    if isinstance(test, torch.Tensor):
        return torch.where(test.reshape(()).bool(), *_as_tensors(one, other))
    taken = torch.sym_ite(test if isinstance(test, torch.SymBool) else test != 0, 1, 0)  # type: ignore[no-untyped-call]
    return taken * one + (1 - taken) * other


def _extreme(is_better: Callable[[Any, Any], Any], *numbers: Any) -> Any:
    return functools.reduce(lambda a, b: torch.where(is_better(a, b), a, b), _as_tensors(*numbers))


def _whole(rounding: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda number: (rounding(number) if number.is_floating_point() else number).long()


# What stands for each function under the tracer, and under dynamo where that does not follow it by itself.
_TRACED: dict[Any, Callable[..., Any]] = {
    int: torch.Tensor.long,
    float: torch.Tensor.float,
    round: _whole(torch.round),
    math.ceil: _whole(torch.ceil),
    math.floor: _whole(torch.floor),
    np.ceil: lambda number: number.float().ceil(),
    np.floor: lambda number: number.float().floor(),
    **dict.fromkeys((math.sqrt, np.sqrt), lambda number: number.float().sqrt()),
    **dict.fromkeys((math.log, np.log), lambda number: number.float().log()),
    # ONNX divides two logarithms, which in float32 puts some powers of two beside their exponent.
    **dict.fromkeys((math.log2, np.log2), lambda number: (number.double().log() / math.log(2)).float()),
}
_SYMBOLIC: dict[Any, Callable[..., Any]] = {
    int: lambda number: torch.sym_int(number),  # type: ignore[no-untyped-call]
    float: lambda number: torch.sym_float(number),  # type: ignore[no-untyped-call]
    np.ceil: lambda number: _SYMBOLIC[float](math.ceil(number)),
    np.floor: lambda number: _SYMBOLIC[float](math.floor(number)),
    **dict.fromkeys((math.sqrt, np.sqrt), lambda number: _SYMBOLIC[float](number) ** 0.5),
}


def _kept(function: Any, arguments: tuple[Any, ...]) -> Callable[[], Any] | None:
    """How to make a call without fixing a size, where it would fix one."""
    if function in (min, max):
        if len(arguments) > 1 and all(map(_is_number, arguments)) and any(map(torch.is_tensor, arguments)):
            return lambda: _extreme(torch.lt if function is min else torch.gt, *arguments)
    elif function is divmod and has_size(arguments):
        return lambda: (arguments[0] // arguments[1], arguments[0] % arguments[1])
    elif len(arguments) == 1:
        (value,) = arguments
        if function is len and isinstance(value, torch.Tensor) and value.dim():
            return None if type(value.shape[0]) is int else lambda: value.shape[0]
        if function is np.prod and isinstance(value, (tuple, list)) and has_size(value):
            return lambda: math.prod(value)
        if function in _TRACED and _is_traced(value):
            return lambda: _TRACED[function](value.reshape(()) if value.dim() else value)
        if function in _SYMBOLIC and isinstance(value, _SYMBOLS):
            return lambda: _SYMBOLIC[function](value)
    return None


class Keeper:
    """Each method does just what the code did before, unless it meets a dynamic size at one of its sites."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites

    def instead_of(self, function: Any) -> Any:
        if unscripted(function):
            return unscripted(function) if is_tracing() and self._changes("script_if_tracing") else function
        # Under dynamo, torch has put wrappers of its own in the place of some.
        forms = (function, getattr(function, "__wrapped__", None))
        known = (len, min, max, divmod, np.prod, *_TRACED)
        plain = next((form for form in forms if any(form is each for each in known)), None)
        if plain is None:
            return function

        def call(*arguments: Any) -> Any:
            kept = _kept(plain, arguments)
            return kept() if kept and self._changes(plain.__name__) else function(*arguments)

        return call

    def remainder(self, left: Any, right: Any) -> Any:
        """Padding by a stride of 1 then stays a constant, which a runtime can fuse into its convolution."""
        return 0 if type(right) is int and right == 1 and is_size(left) else left % right

    def is_open(self, test: Any) -> bool:
        return (_is_traced(test) or isinstance(test, _SYMBOLS)) and self._sites.here("branch") is not None

    def pick(self, test: Any, one: Callable[[], Any], other: Callable[[], Any]) -> Any:
        """`one() if test else other()`, with both sides in the graph where they are numbers."""
        if self.is_open(test):
            try:
                sides = one(), other()
            except (NameError, ArithmeticError, LookupError, AttributeError, TypeError, RuntimeError):
                return _taken(test, one, other)  # The test was there to keep one side from running.
            if all(map(_is_number, sides)) and self._changes("branch"):
                return _choose(test, *sides)
        return one() if test else other()

    def _changes(self, name: str) -> bool:
        change = self._sites.here(name)
        if change:
            self._sites.made(change)
        return change is not None


def _taken(test: Any, one: Callable[[], Any], other: Callable[[], Any]) -> Any:
    try:
        return one() if test else other()
    except NameError:  # Only the other side gives this name a value, and only there is it read.
        return None
