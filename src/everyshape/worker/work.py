"""Count the work of one call. Unlike a time, the count is the same at every run."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any

from everyshape.internals.torch import Operator
from everyshape.worker import operators
from everyshape.worker.errors import calls_torch

# Multiplications in a matrix product that take as long as writing one element, and as calling one operator.
_ELEMENT, _CALL = 24, 200_000


class WorkCounter:
    """An interceptor of operators. `path` is a digest of those that ran, and `dtypes` those of their results."""

    def __init__(self) -> None:
        self.work, self.path = 0.0, 0
        self.dtypes: set[str] = set()

    def __call__(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        result = calls_torch(operator.function, *arguments, **keywords)
        made, name = operators.tensors_in(result), operator.name
        if made and not operator.is_view:
            self.work += _CALL + made[0].numel() * (_ELEMENT + _terms(name, operators.tensors_in(arguments)))
            self.dtypes.add("int8" if "quantize" in name else str(made[0].dtype).removeprefix("torch."))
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
        return 3 * int(given[1].shape[-2])
    return 8 * int(given[0].shape[-1]) if "rnn" in name else 0
