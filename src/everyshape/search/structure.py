"""Give drawn values the structure that their spec asks for, such as sorted offsets or valid boxes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from everyshape.spec.expression import Sizes
from everyshape.spec.tensors import TensorSpec

# A box is at least this share of the range wide and high.
_THINNEST_BOX = 1 / 64


def with_structure(values: Any, tensor: TensorSpec, sizes: Sizes, seeds: Sequence[int]) -> Any:
    """The nearest values that have the spec's traits. Each trait holds along the last axis."""
    if not (values.size and (tensor.traits or tensor.choices)):
        return values
    rng = np.random.default_rng([*seeds, *sizes.values()])
    low, high = (end(sizes) for end in tensor.integers) if tensor.integers else tensor.floats or (-1, 1)
    rows, traits = np.array(values).reshape(-1, values.shape[-1] if values.ndim else 1), tensor.traits
    if tensor.choices:
        choices = np.array(tensor.choices)
        rows = choices[np.abs(rows[..., None] - choices).argmin(-1)]
    if "parts" in traits:
        rows = _parts(values.shape, int(low), int(high), rng)
    if "boxes" in traits:
        corners = np.sort(rows.reshape(-1, 2, 2), 1)
        corners[:, 1] = np.maximum(corners[:, 1], corners[:, 0] + (high - low) * _THINNEST_BOX)
        rows = corners.reshape(rows.shape)
    if "unique" in traits and tensor.integers and rows.shape[1] <= high - low + 1:
        rows = np.stack([_without_repeats(row, int(low), int(high), rng) for row in rows])
    if "has_low" in traits:
        rows[np.arange(len(rows)), rows.argmin(1)] = low
    if "has_high" in traits:
        rows[np.arange(len(rows)), rows.shape[1] - 1 - rows[:, ::-1].argmax(1)] = high
    if {"ascending", "descending", "groups"} & set(traits):
        rows = np.sort(rows, 1)[:, :: -1 if "descending" in traits else 1]
    if "groups" in traits:
        rows = low + np.cumsum(np.diff(rows, axis=1, prepend=rows[:, :1]) > 0, 1)
    return np.ascontiguousarray(rows, values.dtype).reshape(values.shape)


def _without_repeats(row: Any, low: int, high: int, rng: np.random.Generator) -> Any:
    if len(np.unique(row)) == len(row):
        return row
    return low + rng.choice(high - low + 1, len(row), replace=False)


def _parts(shape: tuple[int, ...], unit: int, total: int, rng: np.random.Generator) -> Any:
    """Rows whose products add up to a total. The last two columns are multiples of a unit, and any others are 1."""
    rows = np.ones((shape[0], math.prod(shape[1:])), np.int64)
    sides, unit = min(rows.shape[1], 2), max(unit, 1)
    cells = max(total // unit**sides, len(rows))
    cuts = np.sort(1 + rng.choice(cells - 1, len(rows) - 1, replace=False))
    for row, area in zip(rows, np.diff([0, *cuts, cells]), strict=True):
        widths = [n for n in range(1, math.isqrt(area) + 1) if area % n == 0]
        width = rng.choice(widths) if sides > 1 else 1
        row[-sides:] = unit * rng.permutation([area // width, width][:sides])
    return rows
