"""A list whose length a loop or a branch decides. In the graph it is a sequence, or one for each part of its items."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from everyshape.internals.torch import onnx_type_of, pytree_flatten, pytree_leaves, pytree_unflatten
from everyshape.remedies.control_flow.markers import APPEND, AT, EMPTY, JOIN, LENGTH, mark
from everyshape.remedies.control_flow.numbers import (
    as_size,
    as_tensor,
    in_the_form_of,
    is_captured,
    is_numeric,
    unseen,
)
from everyshape.remedies.rewrites.table import is_tracing

_JOINS = {"cat": 0, "concat": 0, "concatenate": 0, "stack": 1}


class Items:
    """Stands in a list for any number of items. `examples` are those that it had when it was exported."""

    def __init__(self, handles: Sequence[torch.Tensor], examples: Sequence[Any]) -> None:
        self.handles, self.examples = handles, examples

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__ not in _JOINS:
            raise LookupError(
                f"a list that a loop fills goes into {function.__name__}, and not into cat or stack"
            )
        return _joined(function, *args, **(kwargs or {}))


# With it a list never has one item, for which models often skip their cat.
_FILLER = Items((), ())


class _List(list[Any]):
    """One that starts with `Items`, and can still be indexed."""

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(index) if isinstance(index, slice) else item_at(self, index)


def holds_items(values: Any) -> bool:
    return isinstance(values, (list, tuple)) and any(isinstance(each, Items) for each in values)


def can_be_a_sequence(*lists: Any) -> bool:
    """Whether all their items are tensors, numbers or like tuples of those."""
    if not all(isinstance(each, (list, tuple)) for each in lists):
        return False
    if any(isinstance(each, Items) and each is not _FILLER for values in lists for each in values[1:]):
        return False
    trees = [pytree_flatten(item) for values in lists for item in examples_in(values)]
    return all(leaves and all(map(is_numeric, leaves)) and form == trees[0][1] for leaves, form in trees)


def handles_of(values: Sequence[Any], like: Sequence[Any] = ()) -> list[torch.Tensor]:
    """The tensors that stand for a list. An empty one is taken to get items `like` those of another."""
    blank, first = torch.zeros(()), next(iter(values), None)
    if isinstance(first, Items):
        handles = list(first.handles)
    else:
        parts = pytree_leaves(examples_in([*values, *like])[:1]) or [blank]
        handles = [mark(EMPTY, [blank], [blank], part=part)[0] for part in range(len(parts))]
    for item in (each for each in values if not isinstance(each, Items)):
        handles = [
            mark(APPEND, [handle, part], [blank], item=onnx_type_of(part.dtype))[0]
            for handle, part in zip(handles, map(as_tensor, pytree_leaves(item)))
        ]
    return handles


def list_of(handles: Sequence[torch.Tensor], like: Sequence[Any]) -> Sequence[Any]:
    """The list or tuple that handles stand for, where the example has made one `like` this."""
    return (tuple if isinstance(like, tuple) else _List)([Items(handles, examples_in(like)), _FILLER])


def length_of(values: Sequence[Any]) -> Any:
    count = len(examples_in(values))
    return as_size(mark(LENGTH, handles_of(values)[:1], [as_tensor(count)])[0]) if is_captured() else count


def item_at(values: Sequence[Any], index: Any) -> Any:
    examples = examples_in(values)
    if not is_captured():
        return examples[index]
    leaves, structure = pytree_flatten(examples[int(index) if is_tracing() else 0])
    parts = []
    for part, handle in enumerate(handles_of(values)):
        with unseen():
            example, alike = (
                as_tensor(leaves[part]),
                [as_tensor(pytree_leaves(each)[part]) for each in examples],
            )
        (made,) = mark(AT, [handle, as_tensor(index)], [example], [alike])
        parts.append(in_the_form_of(made, leaves[part]))
    return pytree_unflatten(parts, structure)


def examples_in(values: Sequence[Any]) -> list[Any]:
    return [item for each in values for item in (each.examples if isinstance(each, Items) else [each])]


def _joined(function: Any, tensors: Sequence[Any], dim: int = 0, axis: int | None = None) -> torch.Tensor:
    dim = dim if axis is None else axis
    join = functools.partial(function, dim=dim)
    if not is_captured():
        return join(examples_in(tensors))  # type: ignore[no-any-return]
    runs: list[list[Any]] = [[]]
    for each in tensors:
        runs += [[]] if isinstance(each, Items) and each is not _FILLER else []
        runs[-1].append(each)
    parts = []
    for run in filter(None, runs):
        if not holds_items(run):
            parts.append(join(run))
            continue
        examples = examples_in(run)
        with unseen():
            # These differ in the size that the count decides.
            once, twice = join(examples), join(examples[:1] + examples)
        new_axis = _JOINS[function.__name__]
        parts += mark(JOIN, handles_of(run), [once], [(once, twice)], axis=dim, new_axis=new_axis)
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
