"""Accept an error without a rerun where it is below the least noise that was measured at the example."""

from collections.abc import Sequence
from dataclasses import dataclass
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
# In a model that is slow to run, this share of the elements may reach the greatest noise at their place. A smaller
# share would send more inputs to reruns.
_NOISIER_SHARE = 1 / 16


@dataclass(frozen=True)
class UsualNoise:
    """The least noise of one output at the example: `absolute` for each place on its last axis, and `relative`.

    `typical` is the size of its smaller elements there. `most` is the greatest noise at each place, which is kept only
    for a model that is slow to run.
    """

    absolute: Any
    relative: float
    typical: float
    most: Any = None

    @classmethod
    def measure(
        cls, expected: Tensor, reruns: Sequence[Tensor], is_costly: bool = False
    ) -> "UsualNoise | None":
        """None where the reruns show too little."""
        if not (expected.is_float and reruns and expected.array.size):
            return None
        if any(rerun.array.shape != expected.array.shape for rerun in reruns):
            return None
        exact = np.atleast_1d(expected.array).astype(np.float64)
        with np.errstate(all="ignore"):
            noise = _DEVIATIONS * np.sqrt(sum((rerun.array - exact) ** 2 for rerun in reruns) / len(reruns))
            # A zero that stays one, as after a ReLU, says nothing of the elements beside it.
            noise = np.where(np.isfinite(noise) & ((exact != 0) | (noise > 0)), noise, np.inf)
            relative = float(np.fmin.reduce(noise / np.abs(exact), None, initial=np.inf))
        least = noise.reshape(-1, exact.shape[-1]).min(0)
        if not np.isfinite(least).any():
            return None
        epsilon, typical = epsilon_of(expected.dtype), typical_size(exact)
        # Movement beyond these limits comes from ties, which excuse no error but another valid choice.
        absolute = np.minimum(
            np.where(np.isfinite(least), least, least.min()), epsilon**0.5 * typical * _SHARE_OF_A_JUMP
        )
        relative = min(relative, _MOST_RELATIVE_STEPS * epsilon, epsilon**0.5 * _SHARE_OF_A_JUMP)
        most = None
        if is_costly and most_strays(expected):
            most = np.where(np.isfinite(noise), noise, 0).reshape(-1, exact.shape[-1]).max(0)
            most = np.minimum(most, epsilon**0.5 * typical)
        return cls(absolute, relative, typical, most)

    def doubts(self, errors: Any, expected: Tensor, doubtful: Any) -> Any:
        """Which of the `doubtful` errors still need reruns."""
        sizes = np.abs(np.atleast_1d(expected.array).astype(errors.dtype, copy=False))
        # The noise shrinks with the output, and never grows.
        shrunk = min(1.0, typical_size(sizes) / self.typical) if self.typical else 0.0

        def at_each_place(noise: Any) -> Any:
            return ((noise if sizes.shape[-1:] == noise.shape else noise.min()) * shrunk).astype(errors.dtype)

        allowed = np.maximum(at_each_place(self.absolute), self.relative * sizes)
        left = beyond = doubtful & ~(errors < allowed)
        if self.most is not None and np.count_nonzero(left) <= left.size * _NOISIER_SHARE:
            allowed = np.maximum(allowed, at_each_place(self.most))
            beyond = left & ~(errors < allowed)
        is_few = np.count_nonzero(beyond) <= most_strays(expected)
        return np.zeros_like(left) if is_few and (errors[beyond] < MARGIN * allowed[beyond]).all() else left


def most_strays(expected: Tensor) -> int:
    """How many elements may exceed their allowance, by a factor of up to `MARGIN`.

    None may in 16 bits, whose kernels round once, and whose noise leaves little room to see a fault.
    """
    is_fine = expected.is_float and epsilon_of(expected.dtype) <= epsilon_of("float32")
    return 1 + expected.array.size // _ELEMENTS_PER_STRAY if is_fine else 0


def typical_size(array: Any) -> float:
    """The lower quartile of the magnitudes that are not 0, which masks and outliers leave alone."""
    flat = array.reshape(-1)
    sample = np.abs(flat[:: max(1, flat.size // _SAMPLE) | 1].astype(np.float64))
    sample = np.sort(sample[(sample > 0) & (sample < np.inf)])
    return float(sample[len(sample) // 4]) if len(sample) else 0.0
