"""What a loop goes over, as a count of turns and the item of each, where a traced size decides that."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from everyshape.remedies.control_flow.lists import (
    can_be_a_sequence,
    examples_in,
    holds_items,
    item_at,
    length_of,
)
from everyshape.remedies.control_flow.numbers import as_size, at_least, is_captured, is_dynamic, smaller
from everyshape.remedies.rewrites.table import has_size, sliced

# The count of a loop that only its own test ends.
ENDLESS = 2**62


class Steps:
    """It can be iterated as the `plain` thing that it stands for. No size moves the count of one that `is_static`."""

    def __init__(
        self,
        count: Any,
        item: Callable[[Any], Any],
        plain: Callable[[], Iterable[Any]],
        is_static: bool = False,
    ) -> None:
        self.count, self.item, self._plain, self.is_static = count, item, plain, is_static

    def __iter__(self) -> Iterator[Any]:
        return iter(self._plain())


def as_steps(iterable: Any) -> Steps | None:
    if isinstance(iterable, torch.Tensor) and iterable.dim() and is_captured():
        return _unbind(lambda: iterable, iterable)
    if holds_items(iterable) and can_be_a_sequence(iterable):
        return Steps(length_of(iterable), functools.partial(item_at, iterable), lambda: examples_in(iterable))
    if isinstance(iterable, range):
        return Steps(
            len(iterable), lambda turn: iterable.start + turn * iterable.step, lambda: iterable, True
        )
    return iterable if isinstance(iterable, Steps) else None


def stepping(function: Any) -> Any:
    """`range`, `zip`, `Tensor.split` and their like, which give `Steps` where they can."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    given = [owner] if isinstance(owner, torch.Tensor) else []
    is_ours = given or any(
        function is each for each in (range, enumerate, zip, reversed, torch.split, torch.unbind)
    )

    def call(*args: Any, **kwargs: Any) -> Any:
        plain = functools.partial(function, *args, **kwargs)
        return _MAKERS[name](plain, *given, *args, **kwargs) or plain()

    return call if is_ours and name in _MAKERS else function


def _range(plain: Any, *bounds: Any) -> Steps | None:
    if not any(map(is_dynamic, bounds)):
        return None
    numbers = [*map(as_size, bounds)]
    start, stop, step = [0, *numbers, 1] if len(numbers) == 1 else [*numbers, 1][:3]
    if len(numbers) == 1:
        return Steps(stop, lambda turn: turn, plain)
    count = (at_least(stop - start if step > 0 else start - stop, 0) + abs(step) - 1) // abs(step)
    return Steps(count, lambda turn: start + turn * step, plain)


def _enumerate(plain: Any, iterable: Any, start: Any = 0) -> Steps | None:
    steps = as_steps(iterable)
    return steps and Steps(
        steps.count,
        lambda turn: (turn + start, steps.item(turn)),
        lambda: enumerate(steps, start),
        steps.is_static,
    )


def _zip(plain: Any, *iterables: Any, strict: bool = False) -> Steps | None:
    each = [steps for steps in map(as_steps, iterables) if steps]
    if len(each) < len(iterables) or all(steps.is_static for steps in each):
        return None
    count = functools.reduce(smaller, (steps.count for steps in each))
    return Steps(count, lambda turn: tuple(steps.item(turn) for steps in each), lambda: zip(*each))


def _reversed(plain: Any, iterable: Any) -> Steps | None:
    steps = as_steps(iterable)
    if steps is None or steps.is_static:
        return None
    return Steps(steps.count, lambda turn: steps.item(steps.count - 1 - turn), lambda: [*steps][::-1])


def _unbind(plain: Any, input: torch.Tensor, dim: int = 0) -> Steps:
    count = input.shape[dim]
    return Steps(count, lambda turn: input.select(dim, turn), plain, not has_size(count))


def _split(plain: Any, tensor: torch.Tensor, split_size: Any, dim: int = 0) -> Steps | None:
    if isinstance(split_size, (list, tuple)) or not has_size(split_size, tensor.shape[dim]):
        return None
    # An empty tensor splits into one empty piece.
    count = at_least((tensor.shape[dim] + split_size - 1) // split_size, 1)
    return Steps(count, lambda turn: sliced(tensor, dim, turn * split_size, (turn + 1) * split_size), plain)


_MAKERS: dict[str, Callable[..., Steps | None]] = {
    "range": _range,
    "enumerate": _enumerate,
    "zip": _zip,
    "reversed": _reversed,
    "unbind": _unbind,
    "split": _split,
}
