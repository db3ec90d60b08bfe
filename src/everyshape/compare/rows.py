"""Outputs that have a row for each detection, and are compared as a set.

Rounding decides the order of nearly equal scores, and whether a row on a threshold is there at all.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from everyshape.protocol.tensor import SHAPE_ONLY, Tensor, epsilon_of

# Fewer numbers could fall in order by chance.
_FEWEST_RANKED = 8
# Matching takes the square of this many steps.
_MOST_ROWS = 2000
# Of each output, so many columns tell its rows apart.
_COLUMNS = 8
# A score stands beside a box and a class, before any keypoints or mask.
_SCORE_COLUMNS = 16
# Two rows are the same one within this many times half the digits of each column's largest number. That only pairs
# them: their values are then compared as any others are.
_SAME_ROW = 8
# Where more rows than this come and go, reruns cannot list every valid answer.
_SHARE_ON_THRESHOLDS = 1 / 4
# Among at least this many ranked rows, so many pairs nearly tie that reruns cannot meet them all. A tie then changes
# no more than one row in the second number.
_CROWD, _ROWS_PER_ODD_ONE = 50, 16
_UNMATCHED = -1

Outputs = Mapping[str, Tensor]


@dataclass(frozen=True)
class RowSet:
    """The `names` of some outputs whose rows belong together, along one `axis`. Any axes before it hold a batch.

    `score` is the output and the column by which the reference ranks them, if it does.
    """

    expected: Outputs
    names: tuple[str, ...]
    axis: int
    score: tuple[str, int] | None
    # For a narrow graph: the share of each column's largest number within which two rows are the same one.
    reach: float | None = None

    def fits(self, outputs: Outputs) -> bool:
        """Whether these outputs have the same form, but for the number of rows."""
        counts = set()
        for name in self.names:
            shape, axis = self.expected[name].array.shape, self.axis
            other = outputs[name].array.shape if name in outputs else ()
            if (
                len(other) != len(shape)
                or other[:axis] + other[axis + 1 :] != shape[:axis] + shape[axis + 1 :]
            ):
                return False
            counts.add(other[axis])
        return len(counts) == 1 and counts.pop() <= _MOST_ROWS

    def match(self, outputs: Outputs, among: Outputs) -> Any:
        """For each row of `outputs` in each batch item, the same row `among` others, or -1."""
        ours, theirs = self._rows(outputs), self._rows(among)
        lead, count, _ = ours[self.names[0]].shape
        found = np.full((lead, count), _UNMATCHED)
        for item in range(lead):
            each = (self._distances(name, ours[name][item], theirs[name][item]) for name in self.names)
            found[item] = _nearest(np.maximum.reduce(list(each)))
        return found

    def arranged(self, outputs: Outputs) -> tuple[dict[str, Tensor], int]:
        """These outputs in the reference's shape with each row where its match is, and how many rows that moved.

        Where the counts are equal and there is no `reach`, rows without a match take the places that are left. Else
        they are dropped, and those places get the reference's own rows. Rows whose scores do not descend keep
        their order.
        """
        ours, matches = self._rows(outputs), self.match(outputs, self.expected)
        result = {name: rows.copy() for name, rows in self._rows(self.expected).items()}
        wanted, moved = result[self.names[0]].shape[1], 0
        for item, places in enumerate(matches):
            is_matched = places != _UNMATCHED
            if not (self.score and _descends(ours[self.score[0]][item, :, self.score[1]])):
                places[is_matched] = np.sort(places[is_matched])
            if len(places) == wanted and self.reach is None:
                places[~is_matched] = np.setdiff1d(np.arange(wanted), places)
            kept = places != _UNMATCHED
            for name, rows in result.items():
                rows[item, places[kept]] = ours[name][item, kept]
            moved += int((places != np.arange(len(places))).sum()) + max(wanted - len(places), 0)
        shaped = {name: rows.reshape(self.expected[name].array.shape) for name, rows in result.items()}
        return {name: Tensor(outputs[name].dtype, array) for name, array in shaped.items()}, moved

    def _rows(self, outputs: Outputs) -> dict[str, Any]:
        return {name: _as_rows(outputs[name].array, self.axis) for name in self.names}

    def _distances(self, name: str, ours: Any, theirs: Any) -> Any:
        """From each row to each other, where 1 is the furthest that still matches. Integers must be equal."""
        step, epsilon = ours.shape[1] // _COLUMNS + 1, epsilon_of(self.expected[name].dtype)
        share = self.reach if self.reach and epsilon else _SAME_ROW * epsilon**0.5
        distances = np.zeros((len(ours), len(theirs)))
        for a, b in zip(ours.T[::step].astype(np.float64), theirs.T[::step].astype(np.float64), strict=True):
            reach = share * np.abs(b).max(initial=0, where=np.isfinite(b))
            with np.errstate(all="ignore"):
                apart = np.where(a[:, None] == b, 0, np.abs(a[:, None] - b) / reach)
            distances = np.fmax(distances, apart)
        return distances


class OddRows:
    """The rows that only one side has, less those that reruns have shown to come and go with rounding."""

    def __init__(self, rows: RowSet, got: Outputs) -> None:
        self._rows, self._got = rows, got
        self._missing = rows.match(rows.expected, got) == _UNMATCHED
        self._extra = rows.match(got, rows.expected) == _UNMATCHED
        self._has_gone = np.zeros_like(self._missing)

    def __len__(self) -> int:
        return int(self._missing.sum() + self._extra.sum())

    def items_with_a_few(self) -> tuple[int, int] | None:
        """Where these are just a few among a crowd: how many items of the batch have any, and how many have none."""
        count, odd = self._missing.shape[1], np.maximum(self._missing.sum(1), self._extra.sum(1))
        is_few = self._rows.score and count >= _CROWD and 0 < odd.max(initial=0) <= count / _ROWS_PER_ODD_ONE
        return (int((odd > 0).sum()), int((odd == 0).sum())) if is_few else None

    def is_steady(self) -> bool:
        """Whether rounding leaves most rows alone, so that a row which no rerun has changed is clear of any tie."""
        return bool(self._has_gone.sum() <= max(self._has_gone.size * _SHARE_ON_THRESHOLDS, 1))

    def see(self, rerun: Outputs) -> None:
        if self._rows.fits(rerun):
            self._has_gone |= self._rows.match(self._rows.expected, rerun) == _UNMATCHED
            self._missing &= ~self._has_gone
            self._extra &= self._rows.match(self._got, rerun) == _UNMATCHED


def find_row_sets(got: Outputs, expected: Outputs) -> Iterator[RowSet]:
    """Outputs of which the two sides have other numbers of rows, and those that are ranked by a score."""
    free = [name for name in got if got[name].dtype == expected[name].dtype != SHAPE_ONLY]
    for name in sorted(free, key=lambda name: got[name].array.shape == expected[name].array.shape):
        if name not in free or (axis := _row_axis(got[name], expected[name])) is None:
            continue
        names = tuple(other for other in free if _belong_together(name, other, axis, got, expected))
        columns = ((other, _score_column(expected[other], axis, 2)) for other in names)
        score = next(((other, column) for other, column in columns if column is not None), None)
        rows = RowSet(expected, names, axis, score)
        if rows.fits(got) and rows.fits(expected):
            free = [other for other in free if other not in names]
            yield rows


def _row_axis(got: Tensor, expected: Tensor) -> int | None:
    shape = expected.array.shape
    if got.array.ndim != len(shape):
        return None
    if differing := [axis for axis, size in enumerate(shape) if got.array.shape[axis] != size]:
        return differing[0]
    ranked = (axis for axis in range(len(shape)) if _score_column(expected, axis, _FEWEST_RANKED) is not None)
    return next(ranked, None)


def _belong_together(one: str, other: str, axis: int, got: Outputs, expected: Outputs) -> bool:
    """Each image of a list has its own container, such as `0.boxes` and `0.scores`."""
    has_same_rows = all(
        side[one].array.shape[: axis + 1] == side[other].array.shape[: axis + 1] for side in (got, expected)
    )
    return has_same_rows and one.rpartition(".")[0] == other.rpartition(".")[0]


def _score_column(tensor: Tensor, axis: int, fewest: int) -> int | None:
    """The first column of floats that descends in every batch item, and is not constant."""
    if not (tensor.is_float and tensor.array.size and fewest <= tensor.array.shape[axis] <= _MOST_ROWS):
        return None
    rows = _as_rows(tensor.array, axis)
    first = rows[0, :, :_SCORE_COLUMNS].T
    likely = np.flatnonzero(_descends(first) & (first[:, 0] > first[:, -1]))
    return next((int(column) for column in likely if _descends(rows[:, :, column]).all()), None)


def _as_rows(array: Any, axis: int) -> Any:
    return array.reshape(math.prod(array.shape[:axis]), array.shape[axis], math.prod(array.shape[axis + 1 :]))


def _descends(values: Any) -> Any:
    return (values[..., 1:] <= values[..., :-1]).all(-1)


def _nearest(distances: Any) -> Any:
    """For each row, the nearest column within 1 that is still free. The closest pairs choose first."""
    found = np.full(len(distances), _UNMATCHED)
    for row in np.argsort(distances.min(1, initial=np.inf), kind="stable"):
        if distances[row].min(initial=np.inf) <= 1:
            found[row] = np.argmin(distances[row])
            distances[:, found[row]] = np.inf
    return found
