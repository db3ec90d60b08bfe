"""Break the ties in `topk` and unstable sorts another way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from everyshape.internals.torch import Operator
from everyshape.worker.errors import calls_torch
from everyshape.worker.rounding import epsilon_of


class TieBreaker:
    """Ties go to the indices in `preferred` where those are a valid choice, and else to any.

    With `side` set to "first" or "last" they go to that index. Afterwards `sorts` says whether a sort was met, and
    `orders` whether one gave indices of the shape of the preferred ones.
    """

    def __init__(self, rng: np.random.Generator, preferred: Sequence[torch.Tensor], side: str | None) -> None:
        self.sorts = self.orders = False
        self._rng, self._preferred, self._side = rng, preferred, side

    def __call__(
        self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any], is_moved: bool
    ) -> Any:
        """The same choice from the input in another order, which changes nothing but which of equal values wins."""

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
        steps = 4 if rows.element_size() == 2 else 32
        same |= (theirs - ours).abs().nan_to_num(math.inf, math.inf) < steps * epsilon_of(rows) * ours.abs()
    distinct = (wanted.sort(-1)[0].diff(dim=-1) != 0).all(-1, keepdim=True)
    return distinct & (same & (inside == wanted)).all(-1, keepdim=True)
