"""What rewritten code calls: it has both sides of a branch traced, and one turn of a loop."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from typing import Any

import torch

from everyshape.internals.torch import require, stores_of, untraced
from everyshape.remedies.control_flow.markers import TURN, mark
from everyshape.remedies.control_flow.numbers import (
    as_size,
    as_tensor,
    at_least,
    is_captured,
    is_dynamic,
    is_under_dynamo,
    truth,
    unseen,
)
from everyshape.remedies.control_flow.scopes import Carried, Scope, Unset, merged_scope, own_copies
from everyshape.remedies.control_flow.steps import ENDLESS, Steps, as_steps, stepping
from everyshape.remedies.rewrites.table import is_tracing
from everyshape.remedies.sites import Sites

# On the side that the example does not take, a loop may never end.
_MOST_TURNS = 100_000

# It yields the values for each run of a block, and is sent those that the run has left. It returns the last ones.
Runs = Generator[Scope, Scope, Scope]

logger = logging.getLogger(__name__)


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
        return {**{name: self._scope.get(name, Unset) for name in self._names}, **attributes}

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
                try:
                    block.side = not is_taken
                    yield from _trial(start, block.changed) if is_tracing() else ()
                    other = yield own_copies(start, block.changed)
                    block.side = is_taken
                    merged = merged_scope(test, is_taken, (yield own_copies(start, block.changed)), other)
                except Exception:  # The test may be there to keep a side from running on such inputs.
                    logger.debug("a branch stays frozen", exc_info=True)
                else:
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
                    item = next(items, Unset)
                if item is Unset:
                    break
                block.item = item
                values = yield values
            return values

        return Block(names, changed, runs)

    def listed(self, iterable: Any, longer: Callable[[Any, list[Any]], Any], items: list[Any]) -> Any:
        """One `for` of a comprehension. For each of its turns, the `items` so far are made `longer`."""
        block, scope = self.loop(iterable, ["items"], ()), {"items": items}
        while block.goes_on(scope):
            with block:
                scope["items"] = longer(block.item, block.values()[0])
        return block.values()[0]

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
            carried = Carried(
                {key: start[key] for key in start if isinstance(key, str) and key != stop}, tried
            )
            turn, inner = carried.begin(number, as_tensor(count), example)
            block.item = item_of(turn)
            left = yield {**start, **own_copies(inner, block.changed), **fresh}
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
        return (yield own_copies(values, changed))


def _other_turns(block: Block, values: Scope, steps: Steps, first: int, stop: str | None) -> Runs:
    """The tracer needs the values that the example really has after the loop."""
    with untraced():
        values = own_copies(values, block.changed)
        for turn in range(first, int(steps.count)):
            if values.get(stop, False):
                break
            if turn > _MOST_TURNS:
                raise RuntimeError("the loop does not end")
            block.item = steps.item(torch.tensor(turn))
            values = yield values
    return values
