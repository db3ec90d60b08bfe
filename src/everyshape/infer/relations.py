"""Learn from what the reference accepts which dims can move alone, by what steps, and which only with others."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from everyshape.infer.guesses import is_settled_by_weights
from everyshape.infer.layout import Layout
from everyshape.infer.oracle import Oracle

_STEPS = (1, 2, 3, 4, 5, 7, 8, 14, 16, 28, 32, 64, 128)
_JOINT_STEPS = (1, 8, 32)
_MOST_QUESTIONS = 400


class Move(NamedTuple):
    """Dims that the reference lets change together, each by its factor times `step`."""

    factors: dict[str, int]
    step: int


def learn_relations(layout: Layout, oracle: Oracle, ranged: Collection[str], is_on_trial: bool) -> list[str]:
    """Rewrite the layout, and give a note for each dim that was declared dynamic and cannot be.

    `ranged` dims have a range of the user's. A graph that `is_on_trial` cannot excuse itself: it only ties dims.
    """
    base = _off_one(layout, oracle)
    alone = {dim: _smallest_step(layout, oracle, base, {dim: 1}, _STEPS) for dim in layout.example}
    stuck = [dim for dim, step in alone.items() if step is None]
    moves = [Move({dim: 1}, step) for dim, step in alone.items() if step]
    moves += _joint_moves(layout, oracle, base, stuck, is_on_trial)
    leads = [str(_lead(move, moves, layout)) for move in moves]
    _express(layout, dict(zip(leads, moves, strict=True)), base)
    for lead, move in zip(leads, moves, strict=True):
        if not is_on_trial and (period := _period(layout, oracle, base, lead, move.step)) > 1:
            layout.steps[lead] = period
    notes = []
    moved = {dim for move in moves for dim in move.factors}
    for dim in (dim for dim in stuck if dim not in moved and dim not in ranged):
        if not is_on_trial or is_settled_by_weights(dim):
            size, is_optional = layout.example[dim], layout.declared[dim].optional
            layout.replace(dim, str(size))
            notes += (
                []
                if is_optional
                else [f"{dim} is declared dynamic, but {oracle.reference.name} takes only {size}"]
            )
    return notes


def _off_one(layout: Layout, oracle: Oracle) -> dict[str, int]:
    """The example with no size of 1, where that is taken. Broadcasting lets a 1 pass beside any other size."""
    ones = [dim for dim, size in layout.example.items() if size == 1]
    leading = [dim for dim in ones if layout.is_batch(dim)]
    for dims in (ones, leading):
        if dims and oracle.measure(layout.shapes(dict.fromkeys(dims, 2))):
            return {**layout.example, **dict.fromkeys(dims, 2)}
    return dict(layout.example)


def _takes(
    layout: Layout, oracle: Oracle, base: Mapping[str, int], factors: Mapping[str, int], step: int
) -> bool:
    sizes = {dim: base[dim] + factors.get(dim, 0) * step for dim in layout.example}
    # Down at 1, broadcasting would pass for freedom.
    return (
        all(sizes[dim] > 1 or step > 0 for dim in factors)
        and oracle.measure(layout.shapes(sizes)) is not None
    )


def _smallest_step(
    layout: Layout,
    oracle: Oracle,
    base: Mapping[str, int],
    factors: Mapping[str, int],
    steps: Collection[int],
) -> int | None:
    is_optional = all(layout.declared[dim].optional for dim in factors)
    for step in (step for step in steps if not is_optional or step in _JOINT_STEPS):
        if oracle.questions > _MOST_QUESTIONS:
            return None
        if any(_takes(layout, oracle, base, factors, sign * step) for sign in (1, -1)):
            return step
    return None


def _joint_moves(
    layout: Layout, oracle: Oracle, base: Mapping[str, int], stuck: list[str], is_on_trial: bool
) -> list[Move]:
    moves: list[Move] = []
    for factors in _candidates(stuck, base):
        moved = {dim for move in moves for dim in move.factors}
        if moved.issuperset(stuck) or oracle.questions > _MOST_QUESTIONS:
            break
        is_tie = len({base[dim] for dim in factors}) == 1
        trial = [*moves, Move(factors, 1)]
        if (
            moved.issuperset(factors)
            or (is_on_trial and not is_tie)
            or not all(_lead(m, trial, layout) for m in trial)
        ):
            continue
        if step := _smallest_step(layout, oracle, base, factors, _JOINT_STEPS):
            moves.append(Move(factors, step))
    return moves


def _candidates(stuck: list[str], base: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Dims of equal size first, then any few by the same amount or in proportion."""
    equal = [
        [dim for dim in stuck if base[dim] == size] for size in dict.fromkeys(base[dim] for dim in stuck)
    ]
    for among, most in [*((group, 3) for group in equal), (stuck, 4)]:
        counts = range(2, min(len(among), most) + 1)
        for dims in itertools.chain(
            *(itertools.combinations(among, n) for n in counts), [among] * (len(among) > most)
        ):
            yield dict.fromkeys(dims, 1)
            least = min(base[dim] for dim in dims)
            if least and all(base[dim] % least == 0 for dim in dims):
                yield {dim: base[dim] // least for dim in dims}


def _lead(move: Move, moves: list[Move], layout: Layout) -> str | None:
    """The dim that stands for a move: one that no other move changes. All the rest must be free to be replaced."""
    own = [
        dim for dim, n in move.factors.items() if n == 1 and sum(dim in other.factors for other in moves) == 1
    ]
    locked = [dim for dim in move.factors if dim in layout.locked]
    if locked:
        return locked[0] if len(locked) == 1 and locked[0] in own else None
    return min(own, key=lambda dim: layout.example[dim], default=None)


def _express(layout: Layout, leads: Mapping[str, Move], base: Mapping[str, int]) -> None:
    """Write each dim that leads no move in terms of those that do."""
    for dim in [dim for dim in layout.example if dim not in leads]:
        terms = {lead: move.factors[dim] for lead, move in leads.items() if dim in move.factors}
        if terms:
            offset = base[dim] - sum(factor * base[lead] for lead, factor in terms.items())
            text = "+".join(lead if factor == 1 else f"{factor}*{lead}" for lead, factor in terms.items())
            layout.replace(dim, text + (f"{offset:+}" if offset else ""))


def _period(layout: Layout, oracle: Oracle, base: Mapping[str, int], dim: str, step: int) -> int:
    """The distance between the sizes that are taken, where that is even. With other gaps, every size is tried."""
    step = next(
        (n for n in range(1, step) if step % n == 0 and _takes(layout, oracle, base, {dim: 1}, n)), step
    )
    if step == 1:
        return 1
    sign = 1 if _takes(layout, oracle, base, {dim: 1}, step) else -1
    between = {sign * n for n in (step + 1, step + step // 2, 2 * step - 1)}
    return 1 if any(_takes(layout, oracle, base, {dim: 1}, n) for n in between) else step
