"""The tensor that host and workers share, whichever numpy each has."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

# The dtype of a claim about a shape. Its array lists the sizes, with NaN for an unknown size or rank.
SHAPE_ONLY = "shape"
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}


def epsilon_of(dtype: str) -> float:
    """The relative step between two floats. It is 0 for integers, and at least bfloat16's for shorter floats."""
    return EPSILON.get(dtype, EPSILON["bfloat16"] if "float" in dtype else 0.0)


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array with torch's name for its dtype. Floats that numpy lacks, such as bfloat16, are held as float32."""

    dtype: str
    array: Any

    @classmethod
    def of(cls, array: Any) -> Tensor:
        array = np.asarray(array)
        if array.dtype.kind == "c":
            # ONNX has no complex arithmetic, so exporters give the real and imaginary parts a last axis.
            array = np.stack([array.real, array.imag], -1)
        # 2 marks a dtype that another package gave to numpy.
        return cls(array.dtype.name, array.astype(np.float32) if array.dtype.isbuiltin == 2 else array)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


# A flattened tree: each leaf under its path, such as `x`, `views[0]` or `head.logits`.
Tensors = dict[str, Tensor]

# The kinds of number that a model or a graph may compute with, the narrowest first.
PRECISIONS = ("int8", "bfloat16", "float16", "float32")
# The floats of an image or a sound that cost about as much as one token.
_FLOATS_A_TOKEN = 768


def narrowest(dtypes: Collection[str]) -> str:
    return next((precision for precision in PRECISIONS if precision in dtypes), "float32")


def is_narrower(precision: str, other: str) -> bool:
    return PRECISIONS.index(precision) < PRECISIONS.index(other)


def guess_work(weights: int, tensors: Tensors) -> float:
    """The multiplications of a call whose operators cannot be counted: each weight, once for each token."""
    tokens = [t.array.size / (_FLOATS_A_TOKEN if t.is_float else 1) for t in tensors.values()]
    return float(max(weights, 10**5) * max([1, *tokens]))
