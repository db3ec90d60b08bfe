"""Spell out, in the spec language, each test on sizes that a traced run branches on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

import torch

from everyshape.worker.errors import calls_torch

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SPELLINGS = {
    **{f"__{name}__": f"({{0}} {sign} {{1}})" for name, sign in {**_ARITHMETIC, **_COMPARISONS}.items()},
    **{f"__r{name}__": f"({{1}} {sign} {{0}})" for name, sign in _ARITHMETIC.items()},
    "__neg__": "(0 - {0})",
}
_STRIDES = (2, 4, 8, 16, 32)
_LONGEST = 300
_ITEM = torch.Tensor.item


class Branches:
    """A watcher of the tests on sizes in a traced run. `held` has each test as it came out.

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
        self._texts: dict[int, tuple[str | None, Any]] = {}

    def watching(self) -> Any:
        methods = {name: self._spelled(name) for name in _SPELLINGS if hasattr(torch.Tensor, name)}
        truth = torch.Tensor.__bool__

        def branch(tensor: torch.Tensor) -> bool:
            taken, text = calls_torch(truth, tensor), self._text(tensor)
            if text:
                test = text if tensor.dtype == torch.bool else f"{text} != 0"
                self.held[test if taken else f"not ({test})"] = None
            return taken

        return mock.patch.multiple(torch.Tensor, __bool__=branch, **methods)  # type: ignore[call-overload]

    def _spelled(self, name: str) -> Callable[..., Any]:
        plain = getattr(torch.Tensor, name)

        def method(*operands: Any) -> Any:
            result = calls_torch(plain, *operands)
            if _is_number(result):
                texts = [self._text(operand) for operand in operands]
                text = _SPELLINGS[name].format(*texts) if all(texts) else None
                self._texts[id(result)] = text if text and len(text) < _LONGEST else None, result
            return result

        return method

    def _text(self, value: Any) -> str | None:
        if id(value) in self._texts:
            return self._texts[id(value)][0]
        if _is_number(value) and value.dtype == torch.int64:
            size = int(_ITEM(value))
            return self._sizes.get(size, f"({size})")
        return f"({value})" if type(value) is int else None


def _is_number(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() == 0 and value.dtype in (torch.int64, torch.bool)
