"""One amount of noise for each whole output, where operators cannot be intercepted, as before torch 2.0."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from everyshape.protocol.errors import LibraryError
from everyshape.protocol.reference import Rerun
from everyshape.protocol.tensor import EPSILON, Tensor, Tensors

# The noise is measured on this many runs with the inputs moved by one ulp.
_NUDGES = 4
# A bfloat16 is held in a float32, whose low 16 bits it does not use.
_BFLOAT16_ULP = 1 << 16
# Beyond this a value is a mask, which must not set the scale for the others.
_HUGE = 1e8
# The noise is so many eps of the largest element, plus a multiple of what was measured. The comparison allows
# four times the noise, which gives the 64 eps, 4 eps, 10 times and √eps of docs/method.md.
_STEPS_OF_THE_LARGEST, _STEPS_IN_16_BITS = 16, 1
_TIMES_MEASURED = 2.5
_SHARE_OF_ROOT = 0.25


class CoarseNoise:
    """Makes reruns for one set of inputs, from eager's own error and from moving the inputs by one ulp."""

    def __init__(
        self, inputs: Tensors, run: Callable[[Tensors, bool], Tensors], has_equal_values: bool
    ) -> None:
        self._inputs, self._run = inputs, run
        self._outputs = run(inputs, False)
        nudged = [self._nudged(seed) for seed in range(_NUDGES)]
        shaken = [self._nudged(seed, moves_zeros=True) for seed in range(_NUDGES if has_equal_values else 0)]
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
            root = max(epsilon, coarsest if epsilon else 0) ** 0.5
            moves, errors = _gaps(exact, name, nudged), _gaps(exact, name, [precise])
            self._can_jump |= any((each > root * scale).any() for each in moves)
            steps = _STEPS_IN_16_BITS if "16" in tensor.dtype else _STEPS_OF_THE_LARGEST
            amount = steps * epsilon * scale
            measured = _largest([*moves, *errors], root * scale)
            if 0 < epsilon < coarsest and errors and _largest(errors, _HUGE) <= amount:
                # Eager computes it all in the output's wider dtype, so the inputs' ulp stands for no rounding of its.
                measured *= epsilon / coarsest
            self._amounts[name] = amount + _TIMES_MEASURED * measured
            if shaken and epsilon:
                # Equal values cancel in a norm and round the same way in a sum. Moving them apart may take a branch
                # for good, so only what differs among the moved runs counts.
                first, *rest = _alike(exact, name, shaken) or [exact]
                with np.errstate(all="ignore"):
                    spread = _largest([np.abs(each - first) for each in rest], _HUGE)
                self._amounts[name] += _TIMES_MEASURED * spread + _SHARE_OF_ROOT * root * max(scale, 1)

    def rerun(self, seed: int) -> Rerun:
        """The first shows the amounts alone, since a large movement in a rerun that can jump is taken for a tie."""
        can_jump = self._can_jump and seed > 0
        outputs = self._nudged(seed) if can_jump else self._outputs
        shifted = {
            name: Tensor(
                tensor.dtype, np.asarray(tensor.array + tensor.array.dtype.type(amount * (-1) ** seed))
            )
            for name, tensor in outputs.items()
            if (amount := self._amounts.get(name))
        }
        return Rerun({**outputs, **shifted}, can_jump=can_jump, orders=False)

    def _nudged(self, seed: int, moves_zeros: bool = False) -> Tensors:
        rng = np.random.default_rng(seed)
        moved = {name: _nudge(tensor, rng, moves_zeros) for name, tensor in self._inputs.items()}
        try:
            return self._run(moved, False)
        except LibraryError:
            return self._outputs


def _alike(exact: Any, name: str, runs: Sequence[Tensors]) -> list[Any]:
    """This output in each run where it has the same shape."""
    return [
        run[name].array.astype(np.float64)
        for run in runs
        if name in run and run[name].array.shape == exact.shape
    ]


def _gaps(exact: Any, name: str, runs: Sequence[Tensors]) -> list[Any]:
    with np.errstate(all="ignore"):
        return [np.asarray(np.abs(other - exact)) for other in _alike(exact, name, runs)]


def _largest(gaps: Sequence[Any], ceiling: float) -> float:
    return max((float(np.max(each, where=each <= ceiling, initial=0)) for each in gaps), default=0.0)


def _nudge(tensor: Tensor, rng: np.random.Generator, moves_zeros: bool) -> Tensor:
    """Move each element one ulp up or down. A zero's next float is a slow subnormal, so it stays or moves by eps."""
    if not tensor.is_float:
        return tensor
    bits = tensor.array.view(f"i{tensor.array.itemsize}")
    signs = rng.integers(0, 2, bits.shape) * 2 - 1
    step = signs * (_BFLOAT16_ULP if tensor.dtype == "bfloat16" else 1)
    moved = np.asarray(bits + step).astype(bits.dtype).view(tensor.array.dtype)
    moved = np.where((tensor.array != 0) & np.isfinite(moved), moved, tensor.array)
    if moves_zeros:
        # Each by an amount of its own, so that no two stay equal by chance.
        amounts = signs * rng.uniform(0.5, 1.5, bits.shape) * EPSILON[tensor.dtype]
        moved = np.where(moved == 0, amounts, moved).astype(tensor.array.dtype)
    return Tensor(tensor.dtype, moved)
