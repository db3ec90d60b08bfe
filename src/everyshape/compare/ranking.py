"""Rows that are ranked by a score, as detections are. Rounding decides the order of nearly equal scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from everyshape.protocol.tensor import Tensor

# Fewer numbers could fall in order by chance.
_FEWEST_ROWS = 8
# Matching takes the square of this many steps.
_MOST_ROWS = 2000

Pairs = Mapping[str, tuple[Tensor, Tensor]]


def in_the_same_order(pairs: Pairs) -> tuple[Pairs, int]:
    """The graph's outputs beside the reference's, with each row where its match is; and how many rows were moved.

    A row moves only among scores that are no further apart than the graph's are off. The scores stay where they are,
    so that a wrong order of them still shows.
    """
    if (found := _scores(pairs)) is None:
        return pairs, 0
    owner, column, count = found
    rows = {
        name: [tensor.array.reshape(count, -1) for tensor in pair]
        for name, pair in pairs.items()
        if _count_rows(pair[1].array) == count
    }
    ours, theirs = (each[:, column].astype(np.float64) for each in rows[owner])
    is_near = np.abs(theirs[:, None] - theirs) <= 2 * np.abs(ours - theirs).max()
    order = _matched(np.where(is_near, sum(_distances(*pair) for pair in rows.values()), np.inf))
    if order is None:
        return pairs, 0
    moved = {name: got[order] for name, (got, _) in rows.items()}
    moved[owner][:, column] = rows[owner][0][:, column]
    arranged = {
        name: (Tensor(got.dtype, moved[name].reshape(got.array.shape)) if name in moved else got, expected)
        for name, (got, expected) in pairs.items()
    }
    return arranged, int(np.count_nonzero(order != np.arange(count)))


def _scores(pairs: Pairs) -> tuple[str, int, int] | None:
    """The output and the column whose floats descend, and the number of rows."""
    for name, (got, expected) in pairs.items():
        count = _count_rows(expected.array)
        if expected.is_float and got.is_float and _FEWEST_ROWS <= count <= _MOST_ROWS and expected.array.size:
            steps = np.diff(expected.array.reshape(count, -1), axis=0)
            for column in np.flatnonzero((steps <= 0).all(0) & ((steps < 0).sum(0) >= _FEWEST_ROWS - 1)):
                return name, int(column), count
    return None


def _count_rows(array: Any) -> int:
    """The first size that is not 1, which passes over a batch of one."""
    return next((size for size in array.shape if size != 1), 0) if array.size else 0


def _distances(got: Any, expected: Any) -> Any:
    """From each expected row to each of the graph's, by a few columns, each in its own scale."""
    step = expected.shape[1] // _FEWEST_ROWS + 1
    columns = zip(got.T[::step].astype(np.float64), expected.T[::step].astype(np.float64), strict=True)
    with np.errstate(all="ignore"):
        return sum(np.nan_to_num(np.abs(b[:, None] - a) / (np.abs(b).max() or 1)) for a, b in columns)


def _matched(distances: Any) -> Any:
    """For each expected row, the nearest of the graph's that is still free. None where one is left without."""
    order = np.zeros(len(distances), int)
    for row in np.argsort(distances.min(1), kind="stable"):
        order[row] = row if distances[row, row] == distances[row].min() else np.argmin(distances[row])
        if not np.isfinite(distances[row, order[row]]):
            return None
        distances[:, order[row]] = np.inf
    return order
