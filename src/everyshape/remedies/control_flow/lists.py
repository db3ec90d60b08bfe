"""A list whose length a loop or a branch decides. In the graph it is a sequence, which only cat and stack can read."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch

from everyshape.internals.torch import onnx_type_of, untraced
from everyshape.remedies.control_flow.markers import APPEND, EMPTY, JOIN, mark
from everyshape.remedies.control_flow.numbers import is_captured
from everyshape.remedies.rewrites.table import is_tracing

_JOINS = {"cat": 0, "concat": 0, "concatenate": 0, "stack": 1}


class Items:
    """Stands in a list for any number of tensors. `examples` are those that it had when it was exported."""

    def __init__(self, handle: torch.Tensor | None, examples: Sequence[torch.Tensor] = ()) -> None:
        self.handle, self.examples = handle, examples

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__ not in _JOINS:
            raise LookupError(
                f"a list that a loop fills goes into {function.__name__}, and not into cat or stack"
            )
        return _joined(function, *args, **(kwargs or {}))


# With it a list never has one item, for which models often skip their cat.
_FILLER = Items(None)


def holds_items(values: Sequence[Any]) -> bool:
    return any(isinstance(each, Items) for each in values)


def can_be_a_sequence(values: Any) -> bool:
    if not isinstance(values, (list, tuple)):
        return False
    return all(torch.is_tensor(each) or each is _FILLER for each in values[holds_items(values[:1]) :])


def handle_of(values: Sequence[Any]) -> torch.Tensor:
    """The tensor that stands for a list which can be a sequence."""
    blank = torch.zeros(())
    handle = values[0].handle if holds_items(values[:1]) else mark(EMPTY, [blank], [blank])[0]
    for item in filter(torch.is_tensor, values):
        (handle,) = mark(APPEND, [handle, item], [blank], item=onnx_type_of(item.dtype))
    assert isinstance(handle, torch.Tensor)
    return handle


def list_of(handle: torch.Tensor, like: Any) -> Any:
    """The list or tuple that a handle stands for, where the example has made one `like` this."""
    return type(like)([Items(handle, _examples(like)), _FILLER])


def _examples(values: Sequence[Any]) -> list[torch.Tensor]:
    return [item for each in values for item in (each.examples if isinstance(each, Items) else [each])]


def _joined(function: Any, tensors: Sequence[Any], dim: int = 0, axis: int | None = None) -> torch.Tensor:
    dim = dim if axis is None else axis
    join = functools.partial(function, dim=dim)
    if not is_captured():
        return join(_examples(tensors))  # type: ignore[no-any-return]
    runs: list[list[Any]] = [[]]
    for each in tensors:
        runs += [[]] if isinstance(each, Items) and each is not _FILLER else []
        runs[-1].append(each)
    parts = []
    for run in filter(None, runs):
        if not holds_items(run):
            parts.append(join(run))
            continue
        examples = _examples(run)
        with untraced() if is_tracing() else contextlib.nullcontext():
            # These differ in the size that the count decides.
            once, twice = join(examples), join(examples[:1] + examples)
        new_axis = _JOINS[function.__name__]
        parts += mark(JOIN, [handle_of(run)], [once], [(once, twice)], axis=dim, new_axis=new_axis)
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
