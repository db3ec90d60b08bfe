"""What rewritten code calls: it has both sides of a branch traced, and one turn of a loop."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from typing import Any

import torch

from everyshape.internals.torch import (
    pytree_flatten,
    pytree_unflatten,
    stores_of,
    untraced,
)
from everyshape.remedies.control_flow.markers import ALL_ITEMS, LAST_TURN, MERGE, NO_ITEM, TURN, mark
from everyshape.remedies.control_flow.steps import ENDLESS, Steps, as_steps, stepping
from everyshape.remedies.rewrites.table import is_tracing
from everyshape.remedies.sites import Sites

# On the side that the example does not take, a loop may never end.
_MOST_TURNS = 100_000
_NUMBERS = (bool, int, float)

# The values of some names, and of the attributes of the modules in a scope.
Scope = dict[Any, Any]
# It yields the values for each run of a block, and is sent those that the run has left. It returns the last ones.
Runs = Generator[Scope, Scope, Scope]


class _Unset:
    """The value of a name that has none."""


class Block:
    """One branch or loop, whose body runs for as long as it `goes_on`. That reads its `side` or its `item`."""

    side: bool
    item: Any

    def __init__(
        self, names: Sequence[str], changed: Collection[str], runs: Callable[[Block, Scope], Runs]
    ) -> None:
        self.changed, self._names, self._start = changed, names, runs
        self._runs: Runs | None = None
        self._values: Scope = {}
        self._stores: list[dict[str, Any]] = []
        self._scope: Mapping[str, Any] = {}
        self._error: Exception | None = None

    def goes_on(self, scope: Mapping[str, Any]) -> bool:
        self._scope = scope
        try:
            if self._runs is None:
                self._runs = self._start(self, self.seen())
                self._restore(next(self._runs))
            else:
                error, self._error = self._error, None
                self._restore(self._runs.throw(error) if error else self._runs.send(self.seen()))
        except StopIteration as end:
            self._restore(end.value)
            return False
        return True

    def values(self) -> list[Any]:
        return [self._values[name] for name in self._names]

    def seen(self) -> Scope:
        attributes = {(n, key): value for n, store in enumerate(self._stores) for key, value in store.items()}
        return {**{name: self._scope.get(name, _Unset) for name in self._names}, **attributes}

    def with_attributes(self) -> Scope:
        """From now on, the attributes of the modules in the scope are among its values."""
        modules = {id(each): each for each in self._scope.values() if isinstance(each, torch.nn.Module)}
        self._stores = [store for module in modules.values() for store in stores_of(module)]
        return self.seen()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self._error = error if isinstance(error, Exception) else None
        return self._error is not None

    def _restore(self, values: Scope) -> None:
        self._values = values
        for key, value in values.items():
            if isinstance(key, tuple):
                self._stores[key[0]][key[1]] = value


class Flow:
    """Branches and loops run as Python's own, except on a traced value at a chosen site."""

    stepping = staticmethod(stepping)

    def __init__(self, sites: Sites) -> None:
        self._sites, self._numbers, self._depth = sites, itertools.count(), 0

    def branch(self, test: Any, names: Sequence[str], changed: Collection[str]) -> Block:
        change = self._sites.here("If") if _is_traced(test) else None

        def runs(block: Block, start: Scope) -> Runs:
            block.side = is_taken = bool(test)
            if change is None:
                return (yield start)
            start, block.side = block.with_attributes(), not is_taken
            try:
                yield from _trial(start, block.changed)
                other = yield _copies(start, block.changed)
            except Exception:  # The test is there to keep that side from running on such inputs.
                block.side = is_taken
                return (yield start)
            block.side = is_taken
            taken = yield _copies(start, block.changed)
            self._sites.made(change)
            return self._merged(test, is_taken, taken, other)

        return Block(names, changed, runs)

    def choice(self, test: Any, one: Callable[[], Any], other: Callable[[], Any]) -> Any:
        block, scope = self.branch(test, ["value"], ()), dict[str, Any]()
        while block.goes_on(scope):
            with block:
                scope["value"] = one() if block.side else other()
        return block.values()[0]

    def loop(
        self, iterable: Any, names: Sequence[str], changed: Collection[str], stop: str | None = None
    ) -> Block:
        """`stop` is the name of the flag that ends it early."""
        steps = as_steps(iterable)
        change = self._sites.here("Loop") if steps and is_tracing() else None

        def runs(block: Block, values: Scope) -> Runs:
            items: Iterator[Any] | None = None
            may_fold = True
            for turn in itertools.count():
                flag = values.get(stop, False)
                if flag is True:
                    break
                # What is None at first, as a state often is, has its shape only after a turn.
                is_settled = turn > 0 or not any(values[name] is None for name in names if name[0] != "_")
                if steps and change and may_fold and is_settled and (_is_traced(flag) or not steps.is_static):
                    values = block.with_attributes()
                    if (folded := (yield from self._folded(block, values, steps, turn, stop))) is not None:
                        self._sites.made(change)
                        return folded
                    may_fold = False
                if _is_traced(flag) and steps and steps.count is ENDLESS and flag:
                    break
                if steps and change and not (steps.is_static or is_settled) and steps.count > 0:
                    item = steps.item(torch.tensor(0))
                else:
                    items = items or itertools.islice(iterable, turn, None)
                    item = next(items, _Unset)
                if item is _Unset:
                    break
                block.item = item
                values = yield values
            return values

        return Block(names, changed, runs)

    def listed(self, iterable: Any, listing: Callable[[Any], list[Any]]) -> list[Any]:
        block, scope = self.loop(iterable, ["items"], ["items"]), {"items": list[Any]()}
        while block.goes_on(scope):
            with block:
                scope["items"] = block.values()[0] + listing(block.item)
        return list(block.values()[0])

    def forever(self) -> Steps:
        return Steps(ENDLESS, lambda turn: turn, itertools.count, is_static=True)

    def indexed(self, value: Any) -> Any:
        if self._depth and is_tracing() and not isinstance(value, torch.Tensor):
            raise TypeError(f"a {type(value).__name__} cannot be indexed by the turn of a Loop")
        return value

    def negated(self, test: Any) -> Any:
        return ~_truth(test) if _is_traced(test) else not test

    def joined(self, is_and: bool, first: Any, then: Callable[[], Any]) -> Any:
        """`first and then()`, or `first or then()`, as a test."""
        if _is_traced(first) and self._sites.here("If"):
            with contextlib.suppress(
                Exception
            ):  # The first test may be there to keep the second from running.
                with untraced():
                    then()
                second = then()
                if _is_traced(second):
                    return _truth(first) & _truth(second) if is_and else _truth(first) | _truth(second)
                return first if bool(second) == is_and else second
        return then() if bool(first) == is_and else first

    def _merged(self, test: torch.Tensor, is_taken: bool, taken: Scope, other: Scope) -> Scope:
        """Whatever cannot be a tensor keeps the value of the example's side."""
        merged, pairs = dict(taken), list[tuple[Any, Any]]()
        trees = {
            key: _aligned(value, other.get(key, _Unset))
            for key, value in taken.items()
            if value is not other.get(key)
        }
        for ours, theirs, _ in trees.values():
            pairs += [pair for pair in zip(ours, theirs) if _can_merge(*pair)]
        tensors = [_as_pair(*pair) for pair in pairs]
        count, sides = len(tensors), [*zip(*tensors)][:: 1 if is_taken else -1]
        # A side that has no value says nothing of the sizes.
        order = (0, 1) if is_taken else (1, 0)
        alike = [
            [1 + order[side] * count + index for side in (0, 1) if _has_value(pair[side])]
            for index, pair in enumerate(pairs)
        ]
        results = [ours if _has_value(pair[0]) else theirs for (ours, theirs), pair in zip(tensors, pairs)]
        made = iter(mark(MERGE, [_truth(test), *itertools.chain(*sides)], results, alike) if pairs else ())
        for key, (ours, theirs, structure) in trees.items():
            leaves = [
                next(made) if _can_merge(a, b) else b if a is _Unset else a for a, b in zip(ours, theirs)
            ]
            merged[key] = pytree_unflatten(leaves, structure)
        return merged

    def _folded(
        self, block: Block, start: Scope, steps: Steps, first: int, stop: str | None
    ) -> Generator[Scope, Scope, Scope | None]:
        """Trace one turn, and run the rest unseen for their values. None where that turn raises."""
        number, begins = next(self._numbers), _truth(self.negated(start.get(stop, False)))
        count = torch.as_tensor(steps.count - first).clamp(min=0)
        names = [key for key in start if isinstance(key, str) and key != stop]
        trees = {
            name: pytree_flatten(start[name])
            for name in names
            if not _is_a_list(start[name], name in block.changed)
        }
        given = [_as_tensor(leaf) for leaves, _ in trees.values() for leaf in leaves if _is_numeric(leaf)]
        turn, *inner = mark(
            TURN, [count, *given], [torch.tensor(0 if count > 0 else -first), *given], number=number
        )
        entering = {
            **_copies(start, block.changed),
            **_refilled(trees, iter(inner)),
            **({stop: False} if stop else {}),
        }
        self._depth += 1
        try:
            with untraced():
                steps.item(turn + first)
            block.item = steps.item(turn + first if first else turn)
            yield from () if count > 0 and begins else _trial(entering, block.changed)
            left = yield entering
        except Exception:
            return None
        finally:
            self._depth -= 1
        last = yield from self._other_turns(
            block, left if count > 0 and begins else start, steps, first + 1, stop, bool(begins)
        )
        return _after_loop(
            number, [turn, begins, _truth(self.negated(left.get(stop, False)))], start, trees, left, last
        )

    def _other_turns(
        self, block: Block, values: Scope, steps: Steps, first: int, stop: str | None, begins: bool
    ) -> Runs:
        with untraced():
            values = _copies(values, block.changed)
            for turn in range(first, int(steps.count) if begins else 0):
                if values.get(stop, False):
                    break
                if turn > _MOST_TURNS:
                    raise RuntimeError("the loop does not end")
                block.item = steps.item(torch.tensor(turn))
                values = yield values
        return values


def _trial(values: Scope, changed: Collection[str]) -> Generator[Scope, Scope, None]:
    """A run that shows whether a block raises. An operator that does so while it is traced breaks the tracer."""
    with untraced():
        yield _copies(values, changed)


def _after_loop(
    number: int,
    controls: list[torch.Tensor],
    start: Scope,
    trees: Mapping[str, Any],
    left: Scope,
    last: Scope,
) -> Scope:
    """Mark the end of a loop. `left` are the values after the traced turn, and `last` those after the last."""
    ends, results = list[torch.Tensor](), list[torch.Tensor]()
    for name, (leaves, structure) in trees.items():
        after = [pytree_flatten(scope[name]) for scope in (left, last)]
        if any(map(_is_numeric, leaves)) and after[0][1] != structure:
            raise LookupError(f"{name} changes its structure in a loop")
        for index in (index for index, leaf in enumerate(leaves) if _is_numeric(leaf)):
            ends.append(_as_tensor(after[0][0][index]))
            results.append(_as_tensor(after[1][0][index]).to(ends[-1].dtype))
    carried = len(ends)
    # Names that get their first value in the loop.
    new = {
        name: pytree_flatten(left[name])
        for name, (leaves, _) in trees.items()
        if not any(map(_has_value, leaves))
    }
    for name, (leaves, structure) in new.items():
        latest, own = pytree_flatten(last[name])
        for leaf, final in zip(leaves, latest if own == structure else leaves):
            if _is_numeric(leaf):
                ends.append(_as_tensor(leaf))
                results.append(_as_tensor(final if _is_numeric(final) else leaf))
    lists = {
        name: left[name][len(value) :]
        for name, value in start.items()
        if isinstance(name, str) and name not in trees and isinstance(value, (list, tuple))
    }
    lists = {name: items for name, items in lists.items() if len(items) == 1 and torch.is_tensor(items[0])}
    items = [item for (item,) in lists.values()]
    made = iter(
        mark(
            LAST_TURN,
            [*controls, *ends, *items],
            [*results, *items, controls[0]],
            number=number,
            carried=carried,
            new=len(ends) - carried,
        )
    )
    values = {
        **last,
        **_refilled({name: tree for name, tree in trees.items() if name not in new}, made),
        **_refilled(new, made),
    }
    for name, (item,) in lists.items():
        sequence, appended = next(made), last[name][len(start[name]) :] or [item]
        marked = [
            mark(NO_ITEM if index else ALL_ITEMS, [sequence], [each])[0]
            for index, each in enumerate(appended)
        ]
        values[name] = type(start[name])([*start[name], *marked])
    return values


def _is_traced(value: Any) -> bool:
    return is_tracing() and isinstance(value, torch.Tensor) and all(int(size) == 1 for size in value.shape)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, *_NUMBERS))


def _has_value(leaf: Any) -> bool:
    return leaf is not None and leaf is not _Unset


def _is_a_list(value: Any, is_changed: bool) -> bool:
    """Whether a loop is taken to append to it. Else a list or a tuple is a state, of which each item is carried."""
    return isinstance(value, (list, tuple)) and (is_changed or not value)


def _truth(test: Any) -> torch.Tensor:
    if not isinstance(test, torch.Tensor):
        return torch.tensor(bool(test))
    return (test.reshape(()) if test.dim() else test).bool()


def _as_tensor(value: Any) -> torch.Tensor:
    return value if isinstance(value, torch.Tensor) else torch.tensor(value)


def _copies(values: Scope, changed: Collection[str]) -> Scope:
    """The same values, of which those that a block changes in place are its own."""
    own = {
        name: value
        for name, value in values.items()
        if name in changed and isinstance(value, (torch.Tensor, list, dict))
    }
    return {
        **values,
        **{
            name: value.clone() if torch.is_tensor(value) else copy.copy(value) for name, value in own.items()
        },
    }


def _aligned(ours: Any, theirs: Any) -> tuple[list[Any], list[Any], Any]:
    """The leaves of two sides' values, pair by pair, and their structure. One without a value has None for each."""
    (own, structure), (others, other_structure) = pytree_flatten(ours), pytree_flatten(theirs)
    if structure == other_structure:
        return own, others, structure
    if not _has_value(ours):
        return [ours] * len(others), others, other_structure
    return own, own if _has_value(theirs) else [theirs] * len(own), structure


def _can_merge(one: Any, other: Any) -> bool:
    if one is other or (isinstance(one, _NUMBERS) and isinstance(other, _NUMBERS) and one == other):
        return False
    if _is_numeric(one) and _is_numeric(other):
        return True
    return any(torch.is_tensor(a) and not _has_value(b) for a, b in ((one, other), (other, one)))


def _as_pair(one: Any, other: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Both in one dtype. A side without a value gets one that nothing will read."""
    given = [_as_tensor(each) for each in (one, other) if _has_value(each)]
    dtype = torch.result_type(given[0], given[-1])
    unread = torch.zeros([1] * given[0].dim(), dtype=dtype)
    first, second = (_as_tensor(each).to(dtype) if _has_value(each) else unread for each in (one, other))
    return first, second


def _refilled(trees: Mapping[str, Any], tensors: Iterator[torch.Tensor]) -> Scope:
    return {
        name: pytree_unflatten([next(tensors) if _is_numeric(leaf) else leaf for leaf in leaves], structure)
        for name, (leaves, structure) in trees.items()
    }
