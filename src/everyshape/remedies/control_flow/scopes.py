"""The Python values that a branch or a loop changes, as the operands and results of its markers."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch

from everyshape.internals.torch import pytree_flatten, pytree_unflatten
from everyshape.remedies.control_flow.lists import can_be_a_sequence, handles_of, holds_items, list_of
from everyshape.remedies.control_flow.markers import LAST_TURN, MERGE, TURN, mark
from everyshape.remedies.control_flow.numbers import (
    NUMBERS,
    as_tensor,
    in_the_form_of,
    is_numeric,
    is_under_dynamo,
    truth,
)

# The values of some names, and of the attributes of the modules in a scope.
Scope = dict[Any, Any]


class Unset:
    """The value of a name that has none."""


class Carried:
    """The values that go from turn to turn, as tensors. A turn was `tried` from the `start`, to see what changes."""

    def __init__(self, start: Scope, tried: Scope) -> None:
        self._start = start
        self._lists = {name: tried[name] for name, value in start.items() if _grows(value, tried[name])}
        self._counts: dict[str, int] = {}
        forms = {name: _form(start[name]) for name in start if name not in self._lists}
        carried = [name for name, form in forms.items() if any(form[1]) and form == _form(tried[name])]
        self._trees = {name: pytree_flatten(start[name]) for name in carried}
        # The other names get their first number in the loop, or are used there for something else.
        self._new = [name for name in forms if name not in carried]
        self._tried = self._numbers_in(tried)
        self._entering: Scope = {}

    def begin(self, number: int, count: torch.Tensor, example: torch.Tensor) -> tuple[torch.Tensor, Scope]:
        """Mark the start of a turn. Gives its number, and the values that it starts from."""
        given = [*map(as_tensor, self._numbers_in(self._start))]
        results, alike = given, [()] * len(given)
        if is_under_dynamo():
            # A number that a loop adds tensors to becomes one of them.
            results = [*map(as_tensor, self._tried)]
            alike = [*zip(given, results)]  # type: ignore[list-item]
        own = {name: handles_of(self._start[name], like) for name, like in self._lists.items()}
        self._counts, handles = (
            {name: len(each) for name, each in own.items()},
            [*itertools.chain(*own.values())],
        )
        turn, *made = mark(
            TURN,
            [count, *given, *handles],
            [example, *results, *handles],
            [(), *alike, *[()] * len(handles)],
            number=number,
        )
        self._entering = self._refilled(iter(made), self._start)
        return turn, {**self._start, **self._entering}

    def end(self, number: int, controls: list[torch.Tensor], left: Scope, last: Scope) -> Scope:
        """Mark its end. `left` are the values after the exported turn, and `last` those after the last."""
        ends = [*map(as_tensor, self._numbers_in(left))]
        results = [as_tensor(final).to(end.dtype) for end, final in zip(ends, self._numbers_in(last))]
        alike = [*zip(ends, map(as_tensor, self._numbers_in(self._entering)), results)]
        # A list that gets anything but tensors stays as the example leaves it.
        others = [name for name in self._lists if not can_be_a_sequence(left[name], self._lists[name])]
        lists = ((self._entering if name in others else left)[name] for name in self._lists)
        handles = [handle for each in lists for handle in handles_of(each)]
        new = {name: pytree_flatten(left[name]) for name in self._new}
        firsts, finals = list[torch.Tensor](), list[torch.Tensor]()
        for name, (leaves, structure) in new.items():
            latest, own = pytree_flatten(last[name])
            for leaf, final in zip(leaves, latest if own == structure else leaves):
                if is_numeric(leaf):
                    firsts.append(as_tensor(leaf))
                    finals.append(as_tensor(final if is_numeric(final) else leaf))
        *made, _ = mark(  # A loop may leave nothing, and a node must have an output.
            LAST_TURN,
            [*controls, *ends, *handles, *firsts],
            [*results, *handles, *finals, controls[0]],
            [*alike, *[()] * len(handles), *zip(firsts, finals), ()],
            number=number,
            carried=len(ends) + len(handles),
        )
        tensors = iter(made)
        return {
            **self._refilled(tensors, last),
            **_refilled(new, tensors),
            **{name: last[name] for name in others},
        }

    def _numbers_in(self, scope: Scope) -> list[Any]:
        numbers = []
        for name, (leaves, structure) in self._trees.items():
            own, own_structure = pytree_flatten(scope[name])
            if own_structure != structure:
                raise LookupError(f"{name} changes its structure in a loop")
            numbers += [each for each, leaf in zip(own, leaves) if is_numeric(leaf)]
        return numbers

    def _refilled(self, tensors: Iterator[torch.Tensor], example: Scope) -> Scope:
        values = _refilled(self._trees, tensors)
        for name, count in self._counts.items():
            values[name] = list_of([*itertools.islice(tensors, count)], example[name])
        return values


def merged_scope(test: Any, is_taken: bool, taken: Scope, other: Scope) -> Scope:
    """Whatever cannot be a tensor keeps the value of the side that is `taken`."""
    differing = [key for key, value in taken.items() if value is not other.get(key)]
    lists = [key for key in differing if _differ_in_length(taken[key], other.get(key))]
    trees = {key: _aligned(taken[key], other.get(key, Unset)) for key in differing if key not in lists}
    pairs = [pair for ours, theirs, _ in trees.values() for pair in zip(ours, theirs) if _can_merge(*pair)]
    handles = {
        key: [*zip(handles_of(taken[key], other[key]), handles_of(other[key], taken[key]))] for key in lists
    }
    pairs += itertools.chain(*handles.values())
    tensors = [_as_pair(*pair) for pair in pairs]
    # A side that has no value says nothing of the sizes.
    alike = [[each for each, leaf in zip(*both) if _has_value(leaf)] for both in zip(tensors, pairs)]
    sides = [*zip(*tensors)][:: 1 if is_taken else -1]
    operands = [truth(test), *itertools.chain(*sides)]
    made = iter(mark(MERGE, operands, [each[0] for each in alike], alike) if pairs else ())
    merged = dict(taken)
    for key, (ours, theirs, structure) in trees.items():
        leaves = [
            in_the_form_of(next(made), a, b) if _can_merge(a, b) else b if a is Unset else a
            for a, b in zip(ours, theirs)
        ]
        merged[key] = pytree_unflatten(leaves, structure)
    for key, own in handles.items():
        # Under dynamo an example only gives the dtype and the rank, which an empty list lacks.
        example = max(taken[key], other[key], key=len) if is_under_dynamo() else taken[key]
        merged[key] = list_of([*itertools.islice(made, len(own))], example)
    return merged


def _form(value: Any) -> tuple[Any, list[bool]]:
    leaves, structure = pytree_flatten(value)
    return structure, [*map(is_numeric, leaves)]


def _has_value(leaf: Any) -> bool:
    return leaf is not None and leaf is not Unset


def _differ_in_length(one: Any, other: Any) -> bool:
    if not can_be_a_sequence(one, other):
        return False
    if len(one) != len(other):
        return True
    return holds_items([*one, *other]) and any(ours is not theirs for ours, theirs in zip(one, other))


def _grows(before: Any, after: Any) -> bool:
    """Whether a loop may append to it. Else a list or a tuple is a state, of which each item is carried."""
    if not can_be_a_sequence(before, after):
        return False
    if len(before) != len(after) or holds_items(before):
        return True
    return all(ours is theirs and torch.is_tensor(ours) for ours, theirs in zip(before, after))


def own_copies(values: Scope, changed: Collection[str]) -> Scope:
    """The same values, of which those that a block changes in place are its own."""
    copied = dict(values)
    for name in values.keys() & changed:
        if isinstance(value := values[name], (torch.Tensor, list, dict)):
            copied[name] = value.clone() if isinstance(value, torch.Tensor) else copy.copy(value)
    return copied


def _aligned(ours: Any, theirs: Any) -> tuple[list[Any], list[Any], Any]:
    """The leaves of two sides' values, pair by pair, and their structure. One without a value has None for each."""
    (own, structure), (others, other_structure) = pytree_flatten(ours), pytree_flatten(theirs)
    if structure == other_structure:
        return own, others, structure
    if not _has_value(ours):
        return [ours] * len(others), others, other_structure
    return own, own if _has_value(theirs) else [theirs] * len(own), structure


def _can_merge(one: Any, other: Any) -> bool:
    if one is other or (isinstance(one, NUMBERS) and isinstance(other, NUMBERS) and one == other):
        return False
    if is_numeric(one) and is_numeric(other):
        return True
    return any(
        is_numeric(a) and not isinstance(a, NUMBERS) and not _has_value(b)
        for a, b in ((one, other), (other, one))
    )


def _as_pair(one: Any, other: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Both in one dtype. A side without a value gets one that nothing will read."""
    given = [as_tensor(each) for each in (one, other) if _has_value(each)]
    dtype = torch.result_type(given[0], given[-1])
    given = [each if each.dtype == dtype else each.to(dtype) for each in given]
    if len(given) == 1:
        given.insert(_has_value(one), torch.zeros([1] * given[0].dim(), dtype=dtype))
    return given[0], given[1]


def _refilled(trees: Mapping[str, Any], tensors: Iterator[torch.Tensor]) -> Scope:
    def filled(leaves: Sequence[Any]) -> list[Any]:
        return [in_the_form_of(next(tensors), leaf) if is_numeric(leaf) else leaf for leaf in leaves]

    return {name: pytree_unflatten(filled(leaves), structure) for name, (leaves, structure) in trees.items()}
