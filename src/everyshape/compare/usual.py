"""Accept errors in one pass over an output, and without a rerun, by the noise that was measured at the example."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from everyshape.protocol.reference import MARGIN
from everyshape.protocol.tensor import Tensor, epsilon_of

# What the full rule comes to allow after all of its reruns, in standard deviations of the movement.
_DEVIATIONS = 8
# A cap on relative noise, in eps, so that a noisy example cannot excuse errors at other shapes without a rerun.
_MOST_RELATIVE_STEPS = 128
# A movement above sqrt(eps) of an element is a tie, not noise. The least noise is capped at this share of that.
_SHARE_OF_A_JUMP = 1 / 4
# About this many elements give an output's typical size. A prime, so that the stride seldom lines up with an axis.
_SAMPLE = 509
# Among millions of elements, a few lie in the tail of some kernel's error. A fault is either larger or more common.
_ELEMENTS_PER_STRAY = 256
# Where a rerun takes a second or more, one in so many may lie the margin further out again.
_ELEMENTS_PER_OUTLIER = 2**16
# In a model that is slow to run, this share of the elements may reach the greatest noise at their place. A smaller
# share would send more inputs to reruns.
_NOISIER_SHARE = 1 / 16
# Such a model's noise is measured on this many elements of an output.
_MEASURED = 2**17
# Its places lie along the axis whose noise varies most, if by more than the first, with the second at each place.
_CHANNEL_SPREAD, _FEWEST_AT_A_PLACE = 4, 32
# This far up among its magnitudes lie the large elements of an output.
_AMONG_THE_LARGEST = 0.99
# This many elements stay in the processor's cache through all the steps of a comparison.
_BLOCK = 2**16


def beyond(
    got: Tensor, expected: Tensor, counted: Any, relative: float, absolute: float, floor: Any = 0.0
) -> Iterator[Any]:
    """Block by block, the flat places of the `counted` floats whose error exceeds both the `floor` and a tolerance."""
    dtype, shape = np.result_type(got.array, expected.array, np.float32), expected.array.shape or (1,)
    lowest, largest = dtype.type(np.min(floor)), np.finfo(dtype).max
    flat = got.array.reshape(-1), expected.array.reshape(-1)
    for start in range(0, expected.array.size, _BLOCK):
        ours, theirs = (each[start : start + _BLOCK].astype(dtype, copy=False) for each in flat)
        with np.errstate(all="ignore"):
            errors = np.abs(ours - theirs)
            if not len(places := np.flatnonzero(~(errors <= lowest))):
                continue
            ours, theirs, errors = ours[places], theirs[places], errors[places]
            is_left = ~(errors <= np.minimum(relative * np.abs(theirs) + absolute, largest))
        # Equal infinities, and NaN on both sides, leave no number to compare.
        is_left &= (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
        places, errors = places[is_left] + start, errors[is_left]
        if len(places) and (np.ndim(floor) or counted is not True):
            index = np.unravel_index(places, shape)
            places = places[
                np.broadcast_to(counted, shape)[index] & ~(errors <= np.broadcast_to(floor, shape)[index])
            ]
        if len(places):
            yield places


def joined(blocks: Iterator[Any]) -> Any:
    return np.concatenate([np.zeros(0, np.intp), *blocks])


@dataclass(frozen=True)
class UsualNoise:
    """The noise of one output at the example: `low` for each place along an `axis`, and `relative`.

    `elsewhere` stands for those places where the axis has another size. `typical` and `large` are sizes of the
    output's elements. `most` is the greatest noise at each place. Only a model that is slow to run has it, and `large`.
    """

    low: Any
    elsewhere: float
    relative: float
    typical: float
    large: float
    axis: int = -1
    most: Any = None
    # Whether the noise differs much from one place to another.
    has_channels: bool = False
    grows: bool = False

    @classmethod
    def measure(
        cls, expected: Tensor, reruns: Sequence[Tensor], is_costly: bool = False, can_jump: bool = True
    ) -> "UsualNoise | None":
        """The least noise, or for a model that is slow to run the lower quartile. None where reruns show too little."""
        if not (expected.is_float and reruns and expected.array.size):
            return None
        if any(rerun.array.shape != expected.array.shape for rerun in reruns):
            return None
        shape, size = np.atleast_1d(expected.array).shape, expected.array.size
        places = np.arange(size)
        if is_costly and size > _MEASURED:
            places = np.sort(np.random.default_rng(0).integers(size, size=_MEASURED))
        exact = expected.array.reshape(-1)[places].astype(np.float64)
        with np.errstate(all="ignore"):
            squares = sum((rerun.array.reshape(-1)[places] - exact) ** 2 for rerun in reruns)
            noise = _DEVIATIONS * np.sqrt(squares / len(reruns))
            # A zero that stays one, as after a ReLU, says nothing of the elements beside it. Nor does the part of a
            # cache that is only copied, though only a costly model is spared its reruns for that.
            telling = np.isfinite(noise) & ((noise > 0) | ((exact != 0) & (not is_costly)))
            places, noise, shares = places[telling], noise[telling], (noise / np.abs(exact))[telling]
        if not len(places):
            return None
        rank, indices = 1 / 4 if is_costly else 0, np.unravel_index(places, shape)
        channels = _axis_of_channels(noise, indices, shape) if is_costly else None
        axis = channels or -1
        epsilon, typical = epsilon_of(expected.dtype), typical_size(expected.array)
        # Movement beyond this comes from ties, which excuse no error but another valid choice.
        jump = epsilon**0.5 * typical if can_jump or not is_costly else np.inf
        low = np.minimum(_ranked(noise, indices[axis], shape[axis], rank), jump * _SHARE_OF_A_JUMP)
        elsewhere = min(float(np.quantile(noise, rank, method="lower")), jump * _SHARE_OF_A_JUMP)
        relative = float(np.quantile(shares, rank, method="lower"))
        relative = min(relative, _MOST_RELATIVE_STEPS * epsilon, epsilon**0.5 * _SHARE_OF_A_JUMP)
        most = None
        if is_costly and most_strays(expected):
            most = np.minimum(_ranked(noise, indices[axis], shape[axis], 1), jump)
        large = typical_size(expected.array, _AMONG_THE_LARGEST) if is_costly else 0.0
        return cls(low, elsewhere, relative, typical, large, axis, most, has_channels=channels is not None)

    def largest_errors(self, got: Tensor, expected: Tensor, places: Any) -> Any:
        """Of the errors at some flat places, the largest in each channel; with no channels, the largest of all."""
        errors = np.nan_to_num(
            np.abs(got.array.reshape(-1)[places] - expected.array.reshape(-1)[places]), posinf=0
        )
        if not self.has_channels:
            return float(errors.max(initial=0))
        largest = np.zeros(len(self.low))
        if self._has_places(expected):
            np.maximum.at(largest, np.unravel_index(places, expected.array.shape)[self.axis], errors)
        return largest

    def widened(self, errors: Any, grows: bool) -> "UsualNoise":
        """At least these `largest_errors`. One that `grows` does so with the output's elements."""
        elsewhere = max(self.elsewhere, float(np.min(errors)))
        return replace(self, low=np.maximum(self.low, errors), elsewhere=elsewhere, grows=grows)

    def doubts(self, got: Tensor, expected: Tensor, counted: Any, relative: float, absolute: float) -> Any:
        """The flat places of the errors that need reruns, being beyond this noise and beyond a tolerance."""
        floor = (
            self.low.reshape(-1, *[1] * (-1 - self.axis)) if self._has_places(expected) else self.elsewhere
        )
        relative = max(relative, self.relative)
        left = joined(beyond(got, expected, counted, relative, absolute, floor * self._scale(expected)))
        is_rare = self.most is not None and len(left) <= expected.array.size * _NOISIER_SHARE
        if not len(left) or not (is_rare or len(left) <= most_strays(expected)):
            return left
        times = self._times(got, expected, left, self.most if is_rare else self.low)
        is_few = np.count_nonzero(~(times < 1)) <= most_strays(expected)
        # The more elements an output has, the further the last of them reach.
        in_the_tail = expected.array.size // _ELEMENTS_PER_OUTLIER if self.grows else 0
        is_near = np.count_nonzero(~(times < MARGIN)) <= in_the_tail and (times < MARGIN**2).all()
        return left[:0] if is_few and is_near else left

    def _times(self, got: Tensor, expected: Tensor, places: Any, noise: Any) -> Any:
        if self._has_places(expected):
            floor = np.maximum(noise, self.low)[np.unravel_index(places, expected.array.shape)[self.axis]]
        else:
            floor = self.elsewhere if noise is self.low else max(np.median(noise), self.elsewhere)
        ours, theirs = (tensor.array.reshape(-1)[places].astype(np.float64) for tensor in (got, expected))
        with np.errstate(all="ignore"):
            return np.abs(ours - theirs) / np.maximum(
                floor * self._scale(expected), self.relative * np.abs(theirs)
            )

    def _has_places(self, expected: Tensor) -> bool:
        shape = expected.array.shape
        return bool(-len(shape) <= self.axis and shape[self.axis] == len(self.low))

    def _scale(self, expected: Tensor) -> float:
        """How many times as large the elements are as at the example. The noise shrinks with them."""
        scales = [typical_size(expected.array) / self.typical if self.typical else 0.0]
        if self.large:
            # Scores that grow or shrink say nothing of the boxes beside them.
            scales.append(typical_size(expected.array, _AMONG_THE_LARGEST) / self.large)
        return max(min(max(scales), 1.0), min(scales) if self.grows else 0.0)


def _ranked(values: Any, places: Any, count: int, rank: float) -> Any:
    """For each of `count` places, the value at this share of the way up its own. One with none gets the least."""
    ordered, counts = values[np.lexsort((values, places))], np.bincount(places, minlength=count)
    chosen = np.cumsum(counts) - counts + (rank * np.maximum(counts - 1, 0)).astype(int)
    return np.where(counts > 0, ordered[np.minimum(chosen, len(values) - 1)], values.min())


def _axis_of_channels(noise: Any, indices: Sequence[Any], shape: Sequence[int]) -> int | None:
    """The axis along which the noise varies much, as where a detector has its boxes beside its scores."""
    spreads: dict[int | None, float] = {None: _CHANNEL_SPREAD}
    for axis in range(-len(shape), 0):
        if 1 < shape[axis] <= len(noise) / _FEWEST_AT_A_PLACE:
            middling = _ranked(noise, indices[axis], shape[axis], 1 / 2)
            spreads[axis] = middling.max() / max(middling.min(), np.finfo(np.float32).tiny)
    return max(spreads, key=spreads.__getitem__)


def most_strays(expected: Tensor) -> int:
    """How many elements may exceed their allowance, by a factor of up to `MARGIN`.

    None may in 16 bits, whose kernels round once, and whose noise leaves little room to see a fault.
    """
    is_fine = expected.is_float and epsilon_of(expected.dtype) <= epsilon_of("float32")
    return 1 + expected.array.size // _ELEMENTS_PER_STRAY if is_fine else 0


def typical_size(array: Any, rank: float = 1 / 4) -> float:
    """By default the lower quartile of the magnitudes that are not 0, which masks and outliers leave alone."""
    flat = array.reshape(-1)
    sample = np.abs(flat[:: max(1, flat.size // _SAMPLE) | 1].astype(np.float64))
    sample = np.sort(sample[(sample > 0) & (sample < np.inf)])
    return float(sample[int(len(sample) * rank)]) if len(sample) else 0.0
