"""What rewritten code calls: it has both sides of a branch traced, and one turn of a loop."""

from __future__ import annotations

import contextlib
import copy
import itertools
import logging
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from typing import Any

import torch

from everyshape.internals.torch import pytree_flatten, pytree_unflatten, require, stores_of, untraced
from everyshape.remedies.control_flow.lists import can_be_a_sequence, handles_of, holds_items, list_of
from everyshape.remedies.control_flow.markers import LAST_TURN, MERGE, TURN, mark
from everyshape.remedies.control_flow.numbers import (
    NUMBERS,
    as_size,
    as_tensor,
    at_least,
    in_the_form_of,
    is_captured,
    is_dynamic,
    is_numeric,
    is_under_dynamo,
    truth,
    unseen,
)
from everyshape.remedies.control_flow.steps import ENDLESS, Steps, as_steps, stepping
from everyshape.remedies.rewrites.table import is_tracing
from everyshape.remedies.sites import Sites

# On the side that the example does not take, a loop may never end.
_MOST_TURNS = 100_000

# The values of some names, and of the attributes of the modules in a scope.
Scope = dict[Any, Any]
# It yields the values for each run of a block, and is sent those that the run has left. It returns the last ones.
Runs = Generator[Scope, Scope, Scope]

logger = logging.getLogger(__name__)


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
    """Branches and loops run as Python's own, except on a value that the graph computes, at a chosen site."""

    stepping = staticmethod(stepping)

    def __init__(self, sites: Sites) -> None:
        self._sites, self._numbers, self._depth = sites, itertools.count(), 0

    def branch(self, test: Any, names: Sequence[str], changed: Collection[str]) -> Block:
        change = self._sites.here("If") if is_dynamic(test) else None

        def runs(block: Block, start: Scope) -> Runs:
            if change is not None:
                # dynamo has no values, and so no side that is the example's.
                is_taken, start = is_under_dynamo() or bool(test), block.with_attributes()
                # Where a side raises, the test is there to keep it from running on such inputs.
                with contextlib.suppress(Exception):
                    block.side = not is_taken
                    yield from _trial(start, block.changed) if is_tracing() else ()
                    other = yield _copies(start, block.changed)
                    block.side = is_taken
                    merged = _merged(test, is_taken, (yield _copies(start, block.changed)), other)
                    self._sites.made(change)
                    return merged
            block.side = bool(test)
            return (yield start)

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
        change = self._sites.here("Loop") if steps and is_captured() else None

        def runs(block: Block, values: Scope) -> Runs:
            items: Iterator[Any] | None = None
            may_fold = True
            for turn in itertools.count():
                flag = values.get(stop, False)
                if flag is True:
                    break
                # What is None at first, as a state often is, has its shape only after a turn.
                is_settled = turn > 0 or not any(values[name] is None for name in names if name[0] != "_")
                if steps and change and may_fold and is_settled and (is_dynamic(flag) or not steps.is_static):
                    values = block.with_attributes()
                    if (folded := (yield from self._folded(block, values, steps, turn, stop))) is not None:
                        self._sites.made(change)
                        return folded
                    may_fold = False
                if is_dynamic(flag) and steps and steps.count is ENDLESS and flag:
                    break
                if steps and change and not (steps.is_static or is_settled) and _may_begin(steps.count):
                    item = steps.item(as_tensor(0) if is_tracing() else 0)
                else:
                    items = items or itertools.islice(steps or iterable, turn, None)
                    item = next(items, _Unset)
                if item is _Unset:
                    break
                block.item = item
                values = yield values
            return values

        return Block(names, changed, runs)

    def listed(self, iterable: Any, longer: Callable[[Any, list[Any]], Any], items: list[Any]) -> list[Any]:
        """One `for` of a comprehension. For each of its turns, the `items` so far are made `longer`."""
        block, scope = self.loop(iterable, ["items"], ()), {"items": items}
        while block.goes_on(scope):
            with block:
                scope["items"] = longer(block.item, block.values()[0])
        return list(block.values()[0])

    def forever(self) -> Steps:
        return Steps(ENDLESS, lambda turn: turn, itertools.count, is_static=True)

    def indexed(self, value: Any, *indices: Any) -> Any:
        if self._depth and any(map(is_dynamic, indices)) and not isinstance(value, torch.Tensor):
            raise TypeError(f"a {type(value).__name__} cannot be indexed by the turn of a Loop")
        return value

    def negated(self, test: Any) -> Any:
        return truth(test).logical_not() if is_dynamic(test) else not test

    def joined(self, is_and: bool, first: Any, then: Callable[[], Any]) -> Any:
        """`first and then()`, or `first or then()`, as a test."""
        if is_dynamic(first) and self._sites.here("If"):
            # The first test may be there to keep the second from running.
            with contextlib.suppress(Exception):
                if is_tracing():
                    with untraced():
                        then()
                second = then()
                if is_dynamic(second):
                    return truth(first) & truth(second) if is_and else truth(first) | truth(second)
                return first if bool(second) == is_and else second
        return then() if bool(first) == is_and else first

    def _folded(
        self, block: Block, start: Scope, steps: Steps, first: int, stop: str | None
    ) -> Generator[Scope, Scope, Scope | None]:
        """Export one turn. None where that raises."""
        number, begins = next(self._numbers), truth(self.negated(start.get(stop, False)))
        count = at_least(steps.count - first, 0) if first else steps.count
        has_turns = is_under_dynamo() or bool(count > 0 and begins)
        example = as_tensor(0 if has_turns else -first)
        fresh = {stop: False} if stop else {}

        def item_of(turn: torch.Tensor) -> Any:
            index = as_size(turn)
            if is_under_dynamo():
                require(index >= 0)
                require(index < count)
            return steps.item(index + first if first else index)

        self._depth += 1
        try:
            turn = (
                example if is_tracing() else mark(TURN, [as_tensor(count)], [example], number=-1 - number)[0]
            )
            with unseen():
                block.item = item_of(turn)
            tried = yield from _trial({**start, **fresh}, block.changed)
            carried = _Carried(
                {key: start[key] for key in start if isinstance(key, str) and key != stop}, tried
            )
            turn, inner = carried.begin(number, as_tensor(count), example)
            block.item = item_of(turn)
            left = yield {**start, **_copies(inner, block.changed), **fresh}
        except Exception:
            logger.debug("a loop stays unrolled", exc_info=True)
            return None
        finally:
            self._depth -= 1
        last = left
        if is_tracing():
            last = start if not has_turns else (yield from _other_turns(block, left, steps, first + 1, stop))
        controls = [turn, begins, truth(self.negated(left.get(stop, False)))]
        return {**last, **carried.end(number, controls, left, last)}


def _may_begin(count: Any) -> bool:
    return is_under_dynamo() or bool(count > 0)


def _trial(values: Scope, changed: Collection[str]) -> Runs:
    """A run that the graph does not get. An operator that raises while it is traced breaks the tracer."""
    with unseen():
        return (yield _copies(values, changed))


def _other_turns(block: Block, values: Scope, steps: Steps, first: int, stop: str | None) -> Runs:
    """The tracer needs the values that the example really has after the loop."""
    with untraced():
        values = _copies(values, block.changed)
        for turn in range(first, int(steps.count)):
            if values.get(stop, False):
                break
            if turn > _MOST_TURNS:
                raise RuntimeError("the loop does not end")
            block.item = steps.item(torch.tensor(turn))
            values = yield values
    return values


class _Carried:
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


def _merged(test: Any, is_taken: bool, taken: Scope, other: Scope) -> Scope:
    """Whatever cannot be a tensor keeps the value of the side that is `taken`."""
    differing = [key for key, value in taken.items() if value is not other.get(key)]
    lists = [key for key in differing if _differ_in_length(taken[key], other.get(key))]
    trees = {key: _aligned(taken[key], other.get(key, _Unset)) for key in differing if key not in lists}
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
            in_the_form_of(next(made), a, b) if _can_merge(a, b) else b if a is _Unset else a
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
    return leaf is not None and leaf is not _Unset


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


def _copies(values: Scope, changed: Collection[str]) -> Scope:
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
