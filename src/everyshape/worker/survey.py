"""What one eager call shows of a model: the numbers in its code, the torch functions that it calls, and its work."""

from __future__ import annotations

import contextlib
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch

from everyshape.internals.torch import Operator, has_function_modes
from everyshape.protocol.dry_run import CALL_WORK, ELEMENT_WORK
from everyshape.protocol.reference import modes_in
from everyshape.sources.user_code import is_model_code
from everyshape.worker import operators
from everyshape.worker.errors import calls_torch
from everyshape.worker.state import attributes_of
from everyshape.worker.trees import dtype_name

# The most items read from one container, and the most integers reported, so that a large table costs little.
_MOST = 200
# A larger number stands for infinity, and is no size or threshold.
_LARGEST_NUMBER = 1e30
# Rough multiplications for one output element: per key in attention, and per input feature in a recurrent layer.
_PER_KEY, _PER_FEATURE = 2, 8
# The scores of attention are written, masked and put through a softmax.
_PASSES_OVER_SCORES = 2


class ConstantCollector:
    """Collects the numbers that a model's code can see. A size that is treated specially is usually one of them."""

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
        sizes = (abs(n) for n in self.numbers(module) if type(n) is int and abs(n) > 1)
        return list(dict.fromkeys(sizes))[:_MOST]

    def numbers(self, module: torch.nn.Module) -> list[float]:
        """The numbers in the code that ran while it watched, and in the modules' attributes."""
        found = list(self._found)
        for part in module.modules():
            for owner in (part, type(part)):
                found.extend(value for name, value in vars(owner).items() if not name.startswith("_"))
        flat = [item for value in found for held in _contents(value) for item in _contents(held)]
        return [n for n in flat if type(n) in (int, float) and abs(n) < _LARGEST_NUMBER]

    def _note(self, frame: FrameType, event: str, _: object) -> None:
        code = frame.f_code
        if event == "call" and code not in self._seen:
            self._seen.add(code)
            if is_model_code(code.co_filename):
                self._found.extend(code.co_consts)
                self._found.extend(frame.f_globals.get(name) for name in code.co_names)
                self._found.extend(frame.f_locals.values())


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


@contextlib.contextmanager
def noting_functions() -> Iterator[dict[str, list[str]]]:
    """Record the torch functions called in the block, with their modes. A method counts as the function."""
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


class WorkCounter:
    """Counts the work of the operators that it intercepts. Unlike a time, the count is the same at every run.

    `largest` is the bytes of the largest tensor that they make, and `dtypes` are those of their results.
    """

    def __init__(self) -> None:
        self.work, self.largest = 0.0, 0
        self.dtypes: set[str] = set()

    def __call__(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        result = calls_torch(operator.function, *arguments, **keywords)
        self.add(operator, arguments, result)
        return result

    def add(self, operator: Operator, arguments: Sequence[Any], result: Any) -> None:
        made, name = operators.tensors_in(result), operator.name
        if not made or operator.is_view:
            return
        given = operators.tensors_in(arguments)
        # A lookup reads no more than it writes, and a reduction writes far less than it reads.
        elements = max(made[0].numel(), given[0].numel() if name in operators.SUMS else 0)
        self.work += CALL_WORK + elements * ELEMENT_WORK + made[0].numel() * _terms(name, given)
        if "attention" in name and len(given) > 1:
            # A graph holds all the scores at once, which torch's kernel never does.
            elements = max(elements, math.prod(given[0].shape[:-1]) * given[1].shape[-2])
            self.work += _PASSES_OVER_SCORES * elements * ELEMENT_WORK
        self.largest = max(self.largest, elements * made[0].element_size())
        self.dtypes.add("int8" if "quantize" in name else dtype_name(made[0]))


def _terms(name: str, given: Sequence[Any]) -> int:
    if len(given) < 2:
        return 0
    if "convolution" in name:
        return int(math.prod(given[1].shape[1:]))
    if name in operators.MATRIX_PRODUCTS:
        return int(given[-2].shape[-1]) if given[-2].dim() else 0
    if "attention" in name:
        return _PER_KEY * int(given[1].shape[-2])
    return _PER_FEATURE * int(given[0].shape[-1]) if "rnn" in name else 0
