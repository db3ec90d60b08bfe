"""What one eager call shows of a model: the numbers in its code, the torch functions that it calls, and its work."""

from __future__ import annotations

import contextlib
import itertools
import math
import sys
import zlib
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch

from everyshape.internals.torch import Operator, has_function_modes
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
# Multiplications in a matrix product that take as long as writing one element, and as calling one operator.
_ELEMENT, _CALL = 24, 200_000
# Rough multiplications for one output element: per key in attention, and per input feature in a recurrent layer.
_PER_KEY, _PER_FEATURE = 3, 8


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

    `path` is a digest of the operators that ran, and `dtypes` are those of their results.
    """

    def __init__(self) -> None:
        self.work, self.path = 0.0, 0
        self.dtypes: set[str] = set()

    def __call__(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        result = calls_torch(operator.function, *arguments, **keywords)
        made, name = operators.tensors_in(result), operator.name
        if made and not operator.is_view:
            self.work += _CALL + made[0].numel() * (_ELEMENT + _terms(name, operators.tensors_in(arguments)))
            self.dtypes.add("int8" if "quantize" in name else dtype_name(made[0]))
            # Whether a reshape has to copy depends on sizes, and is no branch of the model's.
            if name not in ("clone", "unsafe_view"):
                self.path = zlib.crc32(name.encode(), self.path)
        return result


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
