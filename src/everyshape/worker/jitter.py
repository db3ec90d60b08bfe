"""Rerun a model as another runtime might: with other rounding in every operator, and ties broken another way."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from everyshape.internals.torch import Operator, storage_address
from everyshape.protocol.reference import Perturbation
from everyshape.worker import operators
from everyshape.worker.errors import calls_torch
from everyshape.worker.rounding import Rounding, epsilon_of, is_exact, largest

# Noise is a slice of one pool of random numbers, which starts at one of this many offsets.
_POOL_SIZE = 1 << 18
# Values that were tied before the jitter are at most this many eps apart after it: in general, and in 16 bits.
_TIE_STEPS, _TIE_STEPS_IN_16_BITS = 32, 4


class Jitter:
    """Intercepts operators, and moves each result by as much as rounding could.

    `weights` are the addresses of the model's parameters and buffers. `preferred` and `side` are those of a
    `TieBreaker`, and with a `side` nothing is moved. With `one_pass`, a layer norm takes its variance in one pass.
    After the call, `can_jump` is as in a `Rerun`.
    """

    def __init__(
        self,
        perturbation: Perturbation,
        weights: Collection[int],
        preferred: Sequence[torch.Tensor] = (),
        side: str | None = None,
        one_pass: bool = False,
    ) -> None:
        self.strength, self._rng = perturbation.strength, np.random.default_rng(perturbation.seed)
        self.ties, self.can_jump = TieBreaker(self._rng, preferred, side), False
        self._weights, self._moves, self._is_wide = weights, side is None, perturbation.is_wide
        self._one_pass, self._coarse = one_pass, perturbation.coarse
        self._moved: set[int] = set()
        self._picked: dict[int, torch.Tensor] = {}

    def note_moved(self, tensors: Sequence[torch.Tensor]) -> None:
        self._moved.update(storage_address(tensor) for tensor in tensors if operators.is_float(tensor))

    def note_use(self, tensors: Sequence[torch.Tensor]) -> None:
        """Record that these tensors are read by an operator, or returned."""
        self.can_jump = self.can_jump or any(storage_address(tensor) in self._picked for tensor in tensors)

    def __call__(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if operator.is_view and not self._picked:
            return calls_torch(operator.function, *arguments, **keywords)
        name, operands = operator.name, operators.tensors_in([arguments, keywords])
        reads_moved = any(operators.is_float(x) and storage_address(x) in self._moved for x in operands)
        if self._picked:
            self.note_use(operands)
        self.can_jump |= reads_moved and operators.can_jump(name, keywords)
        if name in operators.ORDERING and not operator.argument("stable", arguments, keywords):
            result = self.ties(operator, arguments, keywords, reads_moved)
            self.can_jump |= self.ties.sorts
        elif self._moves and operators.rounds(operator, arguments, keywords):
            rounded = self._coarsely_rounded if self._coarse else self._rounded
            result, reads_moved = rounded(operator, arguments, keywords), True
        else:
            result = calls_torch(operator.function, *arguments, **keywords)
        for tensor in operators.tensors_in(result) if reads_moved else ():
            if operators.is_float(tensor):
                self._moved.add(storage_address(tensor))
            elif operators.picks(name):
                self._picked[storage_address(tensor)] = tensor
        return result

    def _rounded(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        name, given = operator.name, [a for a in operators.tensors_in(arguments) if operators.is_float(a)]
        rounding, is_basic = Rounding(operator, arguments, given), name in operators.BASIC
        if moving := [] if operator.writes else self._operands_to_move(name, given):
            arguments = [
                self._move(a, *rounding.of_operand(a), keep_exact=operator.is_pointwise)
                if any(a is x for x in moving)
                else a
                for a in arguments
            ]
        result = calls_torch(operator.function, *arguments, **keywords)
        results = [t for t in operators.tensors_in(result) if operators.is_float(t) and t.numel()]
        # A batch norm writes only its running statistics, so it can be run again.
        is_repeatable = not operator.writes or "batch_norm" in name
        if self._is_wide and is_repeatable and not (is_basic or operators.is_product(name)):
            _compute_in_float64(operator, arguments, keywords, results)
        # A norm also gives its statistics, which only a gradient reads.
        for tensor in results[:1] if name in operators.CENTRING and not torch.is_grad_enabled() else results:
            relative, absolute = (epsilon_of(tensor), None) if is_basic else rounding.of_result(tensor)
            if self._one_pass and name == "native_layer_norm" and tensor is results[0]:
                absolute = rounding.of_one_pass_variance() + (0 if absolute is None else absolute)
            moved = self._move(tensor, relative, absolute, keep_exact=is_basic or name in operators.RANGES)
            if name in operators.NEVER_NEGATIVE:
                # A probability stays above zero: a runtime that flushes it to zero is wrong, as its logarithm shows.
                moved = moved.abs().clamp(max=1 if name == "sigmoid" else math.inf)
            tensor.copy_(moved)
        return result

    def _coarsely_rounded(
        self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        assert self._coarse is not None
        result, (share, is_quantised) = calls_torch(operator.function, *arguments, **keywords), self._coarse
        for tensor in (t for t in operators.tensors_in(result) if operators.is_float(t) and t.numel()):
            if not is_quantised:
                tensor.copy_(
                    self._move(tensor, share, keep_exact=operator.name in operators.BASIC | operators.RANGES)
                )
            elif operators.is_product(operator.name):
                tensor.copy_(self._move(tensor, 0, share * largest(tensor)))
        return result

    def _operands_to_move(self, name: str, given: list[torch.Tensor]) -> list[torch.Tensor]:
        if name in operators.BASIC:
            # An export may fold a constant, or compute it again, and a sum can then cancel all but that rounding.
            return [x for x in given if storage_address(x) in self._weights] if name in ("add", "sub") else []
        # A weight's rounding acts like that of what it multiplies, and moving weights would cost far more.
        data = [x for x in given if storage_address(x) not in self._weights] or given
        # A kernel reads 16-bit floats into float32, so the one step that they were just moved is all their error.
        return [x for x in data if x.element_size() > 2 or storage_address(x) not in self._moved]

    def _move(
        self, tensor: torch.Tensor, relative: float, absolute: Any = None, keep_exact: bool = False
    ) -> Any:
        wide = tensor.float() if tensor.element_size() == 2 else tensor
        moved = torch.addcmul(wide, wide, self._noise(wide), value=relative * self.strength)
        if absolute is not None:
            moved += self._noise(wide) * (absolute * self.strength)
        moved, exact_stays = moved.to(tensor.dtype), keep_exact and not tensor.is_complex()
        if math.isfinite(abs(moved.sum(dtype=wide.dtype).item())):
            return torch.where(is_exact(tensor), tensor, moved) if exact_stays else moved
        return torch.where(~moved.isfinite() | (exact_stays and is_exact(tensor)), tensor, moved)

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        """Values between -1 and 1. A slice of a pool costs nothing, where drawing would cost more than the model."""
        if like.is_complex():
            return torch.complex(self._noise(like.real), self._noise(like.real))
        count, start = like.numel(), int(self._rng.random() * _POOL_SIZE)
        pool = _pool(max(2 * _POOL_SIZE, 1 << (count + _POOL_SIZE).bit_length()))
        noise = torch.from_numpy(pool[start : start + count].reshape(like.shape))
        return noise if like.dtype == noise.dtype else noise.to(like.dtype)


def _compute_in_float64(
    operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any], results: list[torch.Tensor]
) -> None:
    """Overwrite the results with those computed in float64, so that eager's own error counts as noise."""

    def widened(value: Any) -> Any:
        return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else value

    try:
        wide = operator.function(*map(widened, arguments), **{k: widened(v) for k, v in keywords.items()})
    except (RuntimeError, NotImplementedError):
        return  # Not every kernel has float64.
    exact = [t for t in operators.tensors_in(wide) if operators.is_float(t) and t.numel()]
    for result, better in zip(results, exact):
        if result.shape == better.shape:
            # An overflow is part of what the model does in its own dtype.
            result.copy_(torch.where(result.isfinite(), better.to(result.dtype), result))


@functools.lru_cache(maxsize=2)
def _pool(size: int) -> Any:
    return np.random.default_rng(0).random(size, np.float32) * 2 - 1


class TieBreaker:
    """Breaks the ties in `topk` and unstable sorts another way.

    Ties go to the indices in `preferred` where those are a valid choice, and else to any.
    With `side` set to "first" or "last" they go to that index. Afterwards `sorts` says whether a sort was met, and
    `orders` whether one gave indices of the shape of the preferred ones.
    """

    def __init__(self, rng: np.random.Generator, preferred: Sequence[torch.Tensor], side: str | None) -> None:
        self.sorts = self.orders = False
        self._rng, self._preferred, self._side = rng, preferred, side

    def __call__(
        self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any], is_moved: bool
    ) -> Any:
        """Run the operator on its input in another order, which changes only which of equal values wins."""

        def argument(name: str) -> Any:
            return operator.argument(name, arguments, keywords)

        values, indices = result = calls_torch(operator.function, *arguments, **keywords)
        x = arguments[0]
        if not x.dim() or not values.numel():
            return result
        self.sorts = True
        dim, descending = argument("dim"), argument("largest" if operator.name == "topk" else "descending")
        rows, count = x.movedim(dim, -1), values.shape[dim]
        places = np.arange(rows.shape[-1])
        in_order = {"first": places, "last": places[::-1].copy()}.get(self._side or "")
        order = torch.from_numpy(self._rng.permutation(places) if in_order is None else in_order)
        shuffled = rows.index_select(-1, order)
        if in_order is None and count < len(places):
            chosen = order[shuffled.topk(count, largest=descending)[1]]
        else:
            chosen = order[shuffled.sort(dim=-1, descending=descending, stable=True)[1][..., :count]]
        for wanted in self._preferred:
            if wanted.shape == indices.shape:
                self.orders, wanted = True, wanted.movedim(dim, -1)
                valid = _is_valid_choice(rows, wanted, chosen, is_moved, argument("sorted") is not False)
                chosen = torch.where(valid, wanted, chosen)
        values.copy_(rows.gather(-1, chosen).movedim(-1, dim))
        indices.copy_(chosen.movedim(-1, dim))
        return result


def _is_valid_choice(
    rows: torch.Tensor, wanted: torch.Tensor, right: torch.Tensor, is_moved: bool, ordered: bool
) -> torch.Tensor:
    """For each row, whether the `wanted` indices are all different, and pick what the `right` ones do."""
    inside = wanted.clamp(0, rows.shape[-1] - 1)
    theirs, ours = rows.gather(-1, inside), rows.gather(-1, right)
    if not ordered:
        theirs, ours = theirs.sort(-1)[0], ours.sort(-1)[0]
    same = (theirs == ours) | ((theirs != theirs) & (ours != ours))
    if is_moved:
        # Values that were equal have just been moved apart.
        steps = _TIE_STEPS_IN_16_BITS if rows.element_size() == 2 else _TIE_STEPS
        same |= (theirs - ours).abs().nan_to_num(math.inf, math.inf) < steps * epsilon_of(rows) * ours.abs()
    distinct = (wanted.sort(-1)[0].diff(dim=-1) != 0).all(-1, keepdim=True)
    return distinct & (same & (inside == wanted)).all(-1, keepdim=True)
