"""Noise on a torch whose operators cannot be intercepted: one amount for a whole output."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from everyshape.protocol.errors import LibraryError
from everyshape.protocol.reference import Rerun
from everyshape.protocol.tensor import EPSILON, Tensor, Tensors

_NUDGES = 4
# Beyond this a value is a mask, which must not set the scale for the others.
_HUGE = 1e8
_STEPS_OF_THE_LARGEST, _STEPS_IN_16_BITS = 16, 1
_TIMES_MEASURED = 2.5


class CoarseNoise:
    """A maker of reruns for one set of inputs, from eager's own error and from moving the inputs by one ulp."""

    def __init__(self, inputs: Tensors, run: Callable[[Tensors, bool], Tensors]) -> None:
        self._inputs, self._run = inputs, run
        self._outputs = run(inputs, False)
        others = [self._nudged(seed) for seed in range(_NUDGES)]
        try:
            precise = run(inputs, True)
        except LibraryError:
            precise = {}
        self._amounts: dict[str, float] = {}
        self._can_jump = False
        coarsest = max((EPSILON.get(tensor.dtype, 0.0) for tensor in inputs.values()), default=0.0)
        for name, tensor in self._outputs.items():
            exact = tensor.array.astype(np.float64)
            scale = float(np.abs(exact[np.abs(exact) < _HUGE]).max(initial=0))
            epsilon = EPSILON.get(tensor.dtype, 0.0)
            ceiling, measured = max(epsilon, coarsest if epsilon else 0) ** 0.5 * scale, 0.0
            for other in [*others, precise]:
                if name in other and other[name].array.shape == exact.shape:
                    with np.errstate(all="ignore"):
                        gaps = np.abs(other[name].array - exact)
                    measured = max(measured, float(gaps[gaps <= ceiling].max(initial=0)))
                    self._can_jump |= other is not precise and bool((gaps > ceiling).any())
            steps = _STEPS_IN_16_BITS if "16" in tensor.dtype else _STEPS_OF_THE_LARGEST
            self._amounts[name] = steps * epsilon * scale + _TIMES_MEASURED * measured

    def rerun(self, seed: int) -> Rerun:
        outputs = self._nudged(seed) if self._can_jump else self._outputs
        shifted = {
            name: Tensor(
                tensor.dtype, np.asarray(tensor.array + tensor.array.dtype.type(amount * (-1) ** seed))
            )
            for name, tensor in outputs.items()
            if (amount := self._amounts.get(name))
        }
        return Rerun({**outputs, **shifted}, can_jump=self._can_jump, orders=False)

    def _nudged(self, seed: int) -> Tensors:
        rng = np.random.default_rng(seed)
        try:
            return self._run({name: _nudge(tensor, rng) for name, tensor in self._inputs.items()}, False)
        except LibraryError:
            return self._outputs


def _nudge(tensor: Tensor, rng: np.random.Generator) -> Tensor:
    """Move each element one ulp up or down. Zeros stay, since the next float is a slow subnormal."""
    if not tensor.is_float:
        return tensor
    bits = tensor.array.view(f"i{tensor.array.itemsize}")
    step = (rng.integers(0, 2, bits.shape) * 2 - 1) * (1 << 16 if tensor.dtype == "bfloat16" else 1)
    moved = np.asarray(bits + step).astype(bits.dtype).view(tensor.array.dtype)
    return Tensor(tensor.dtype, np.where((tensor.array != 0) & np.isfinite(moved), moved, tensor.array))
