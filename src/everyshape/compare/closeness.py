"""How near an output of reduced precision is to its reference: as a whole, in each row, and in each channel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from everyshape.protocol.tensor import Tensor

# A conversion to float16 cuts a mask of -1e9 down to about this, where it still does its work.
_MASKING = -9e3
# In a shorter row one element decides the row's error.
_SHORTEST_ROW = 8
# An output counts as no smaller than this share of its usual size, and a channel than the second of its own.
_LEAST_SHARE, _LEAST_SHARE_OF_A_CHANNEL = 1 / 4, 1 / 2
# Up to this many channels stand alone, as the columns of a table do. More are split where their sizes are the second
# number of times apart, since a weak feature among hundreds is as noisy as the others.
_FEW_CHANNELS, _GAP = 16, 8
# Nobody decides by the digits of a smaller probability. Below the second, float16 has fewer digits.
_LEAST_PROBABILITY, _SMALLEST_NORMAL = 1 / 32, 2.0**-14
# Values on a coarser grid cannot hold a probability. It takes the second number of different ones to see a grid.
_COARSEST_GRID, _FEWEST_ON_A_GRID = 1 / 8, 5
# A row counts towards the lowest cosine from this share of the median row's size.
_LEAST_ROW = 1 / 8


@dataclass(frozen=True)
class Closeness:
    """How near one set of outputs came: the worst relative L2 `error`, and the lowest `cosine` of a row.

    `same` of the `choices` agree, which are integers and the largest element of each row. `labels` has those two
    counts for each output of integers.
    """

    error: float = 0.0
    cosine: float = 1.0
    same: int = 0
    choices: int = 0
    labels: dict[str, tuple[int, int]] = field(default_factory=dict)

    def __add__(self, other: "Closeness") -> "Closeness":
        return Closeness(
            max(self.error, other.error),
            min(self.cosine, other.cosine),
            self.same + other.same,
            self.choices + other.choices,
            {**self.labels, **other.labels},
        )


class Channels(NamedTuple):
    """Some `places` on an `axis` of `length`, which are held to their own size, and to no less than a `floor`."""

    axis: int
    length: int
    places: Any
    size: float
    floor: float

    def __str__(self) -> str:
        more = f" and {len(self.places) - 1} more" if len(self.places) > 1 else ""
        return f"index {self.places[0]}{more} on axis {self.axis}"


class Scales(NamedTuple):
    """The usual `size` of an output's elements, and of its `channels`."""

    size: float = 0.0
    channels: tuple[Channels, ...] = ()

    @classmethod
    def of(cls, samples: Sequence[Tensor]) -> "Scales":
        """From the reference's answers to a few inputs of one shape."""
        arrays = [numbers(each.array, each.array, True)[1] for each in samples]
        size = float(np.mean([_rms(each) ** 2 for each in arrays])) ** 0.5
        arrays = [each for each in arrays if each.size and each.ndim == arrays[0].ndim]
        channels = (
            group
            for axis, length in enumerate(arrays[0].shape if arrays else ())
            if length > 1 and all(each.shape[axis] == length for each in arrays)
            for group in _groups(arrays, axis, size)
        )
        return cls(size, tuple(channels))


class Excess(NamedTuple):
    """The relative `error` of a `part` of an output, and the `size` that it is relative to."""

    kind: str
    part: str
    error: float
    size: Any
    channels: Channels | None = None


class Errors:
    """One output's errors, with zeros where nothing is compared. Those that are explained can be taken out."""

    def __init__(self, got: Tensor, expected: Tensor, kept: Any, scales: Scales) -> None:
        self.ours, self.theirs = numbers(got.array, expected.array, kept)
        with np.errstate(all="ignore"):
            self.left = np.abs(self.ours - self.theirs)
        self.is_finite, self._scales = bool(np.isfinite(self.left).all()), scales
        self._size = max(_rms(self.theirs), scales.size * _LEAST_SHARE, float(np.finfo(np.float32).tiny))
        self._row_sizes: Any = None
        if self.theirs.size and self.theirs.shape[-1] >= _SHORTEST_ROW and self.theirs.any():
            sizes = _sizes_along(self.theirs, [-1])[..., None]
            self._row_sizes = np.maximum(sizes, np.median(sizes[sizes > 0]))
        self._channels = list(self._sized_channels()) if self.theirs.size and self.is_finite else []

    def measures(self) -> Iterator[Excess]:
        """Of the errors that are left: the whole's, the worst row's, and that of each channel."""
        yield Excess("whole", "", _rms(self.left) / self._size, self._size)
        if self._row_sizes is not None:
            worst = (_sizes_along(self.left, [-1])[..., None] / self._row_sizes).max()
            yield Excess("row", "a row of ", float(worst), self._row_sizes)
        along = {axis: _size_of_each(self.left, axis) for axis in {each.axis for each in self._channels}}
        for each in self._channels:
            yield Excess(
                "channel", f"{each} of ", _rms(along[each.axis][each.places]) / each.size, each.size, each
            )

    def share_that_is_off(self, excess: Excess, limit: float) -> float:
        """How much of the reference's squares, in that part, is in elements that are off by more than a limit."""
        with np.errstate(all="ignore"):
            errors, right = np.abs(self.ours - self.theirs), np.abs(self.theirs)
        if group := excess.channels:
            errors, right = (each.take(group.places, group.axis) for each in (errors, right))
        weights = np.maximum(right, excess.size, dtype=np.float64)
        return float((weights[errors > limit * weights] ** 2).sum() / (weights**2).sum())

    def closeness(self) -> Closeness:
        """By the errors that are left."""
        whole = Closeness(_rms(self.left) / self._size)
        if not self.theirs.size or self.theirs.shape[-1] < 2:
            return whole
        ours = np.where(self.left > 0, self.ours, self.theirs)
        ours, theirs = (rows.reshape(-1, rows.shape[-1]) for rows in (ours, self.theirs))
        own, right = _sizes_along(ours, [-1]), _sizes_along(theirs, [-1])
        same = (ours.argmax(-1) == theirs.argmax(-1))[right > 0]
        whole = replace(whole, same=int(same.sum()), choices=len(same))
        if self._row_sizes is None:
            return whole
        products = np.einsum("ij,ij->i", ours, theirs, dtype=np.float64) / theirs.shape[-1]
        cosines = products / np.maximum(own * right, np.finfo(np.float64).tiny)
        return replace(whole, cosine=float(cosines[right >= np.median(right[right > 0]) * _LEAST_ROW].min()))

    def _sized_channels(self) -> Iterator[Channels]:
        shape, along = self.theirs.shape, dict[int, Any]()
        for each in self._scales.channels:
            if each.axis < len(shape) and shape[each.axis] == each.length:
                if each.axis not in along:
                    along[each.axis] = _size_of_each(self.theirs, each.axis)
                size = max(_rms(along[each.axis][each.places]), each.size * _LEAST_SHARE_OF_A_CHANNEL)
                is_wiped_out = 0 < size < each.floor and self._is_wiped_out(each)
                yield each._replace(size=size if is_wiped_out else max(size, each.floor))

    def _is_wiped_out(self, channels: Channels) -> bool:
        """Whether they are all 0 because one quantiser's steps must span far larger values too."""
        if self.ours.take(channels.places, channels.axis).any():
            return False
        steps = np.diff(np.unique(self.ours).astype(np.float64))
        if len(steps) < _FEWEST_ON_A_GRID or steps.min() < _COARSEST_GRID:
            return False
        return bool(np.allclose(steps / steps.min(), np.round(steps / steps.min()), atol=0.01))


def numbers(got: Any, expected: Any, kept: Any) -> tuple[Any, Any]:
    """Both sides with zeros where nothing is compared: padding, masks, and what is not finite on both."""
    dtype = np.result_type(got, expected, np.float32)
    ours, theirs = (np.atleast_1d(array).astype(dtype, copy=False) for array in (got, expected))
    if kept is True and theirs.min(initial=0) > 10 * _MASKING and theirs.max(initial=0) < np.inf:
        return ours, theirs
    alike = ((ours < _MASKING) & (theirs < 10 * _MASKING)) | (~np.isfinite(theirs) & ~np.isfinite(ours))
    counted = kept & ~alike & ~np.isnan(theirs)
    ours = np.where(counted, np.where(np.isinf(theirs), np.inf, ours), 0)
    return ours.astype(dtype, copy=False), np.where(counted & np.isfinite(theirs), theirs, 0)


def _groups(arrays: Sequence[Any], axis: int, whole: float) -> Iterator[Channels]:
    sizes = np.sqrt(np.mean([_size_of_each(each, axis) ** 2 for each in arrays], 0))
    others = tuple(other for other in range(arrays[0].ndim) if other != axis)
    is_share = np.all([(each.min(others) >= 0) & (each.max(others) <= 1) for each in arrays], 0)
    floors = np.minimum(np.where(is_share, _LEAST_PROBABILITY, _SMALLEST_NORMAL), whole or 1)
    order = np.argsort(floored := np.maximum(sizes, floors))
    is_apart = (
        floored[order[1:]] > _GAP * floored[order[:-1]] if len(sizes) > _FEW_CHANNELS else order[1:] >= 0
    )
    groups = np.split(order, np.flatnonzero(is_apart) + 1)
    for places in groups if len(groups) > 1 else ():
        yield Channels(axis, len(sizes), np.sort(places), _rms(sizes[places]), float(floors[places].max()))


def _sizes_along(array: Any, axes: Sequence[int]) -> Any:
    return np.sqrt(np.square(array, dtype=np.float64).mean(tuple(axes)))


def _size_of_each(array: Any, axis: int) -> Any:
    return _sizes_along(array, [other for other in range(array.ndim) if other != axis])


def _rms(values: Any) -> float:
    return float(_sizes_along(values, range(values.ndim))) if values.size else 0.0
