"""Learn from what the reference accepts which dims can move alone, by what steps, and which only with others."""

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from everyshape.evidence import Gap, Missing, Note
from everyshape.infer.guesses import is_settled_by_weights
from everyshape.infer.layout import Layout
from everyshape.infer.oracle import Oracle
from everyshape.infer.periods import find_period
from everyshape.results.result import Assumption
from everyshape.spec.domain import MAX_DIMS
from everyshape.spec.tensors import MAX_RANK

# Strides, patches and windows that models often have. The example's own size suggests others.
_STEPS = (1, 2, 3, 4, 5, 7, 8, 14, 16, 28, 32, 64, 128)
# Groups of dims, and axes that nobody declared dynamic, are many, so they get only the likeliest steps.
_JOINT_STEPS = (1, 8, 32)
# A model of up to this many multiplications runs in about a millisecond, so every step up to the second is tried.
_QUICK_WORK, _LONGEST_STEP = 1e7, 64
# Each question is a call of the model.
_MOST_QUESTIONS = 400


class Move(NamedTuple):
    """Dims that the reference lets change together, each by its factor times `step`."""

    factors: dict[str, int]
    step: int


def learn_relations(
    layout: Layout, oracle: Oracle, ranged: Collection[str], is_own_reference: bool
) -> list[Gap | Note]:
    """Rewrite the layout, and tell of each dim that is fixed at its size in the example.

    `ranged` dims have a range of the user's. Where a graph `is_own_reference`, its errors only tie dims.
    """
    base, unanswered = _off_one(layout, oracle), len(oracle.unanswered)
    base = _untie(layout, oracle, base)
    alone = {dim: _smallest_step(layout, oracle, base, {dim: 1}, _STEPS) for dim in layout.example}
    stuck = [dim for dim, step in alone.items() if step is None]
    moves = [Move({dim: 1}, step) for dim, step in alone.items() if step]
    moves += _joint_moves(layout, oracle, base, stuck, is_own_reference)
    is_cut_short = oracle.questions > _MOST_QUESTIONS
    moved = {dim for move in moves for dim in move.factors}
    declared = [dim for dim in stuck if dim not in moved and not layout.declared[dim].optional]
    moves += [] if is_own_reference else _rare_moves(layout, oracle, base, declared, moves)
    leads = [str(_lead(move, moves, layout)) for move in moves]
    _express(layout, dict(zip(leads, moves, strict=True)), base)
    if not is_own_reference:
        _learn_periods(layout, oracle, base, dict(zip(leads, moves, strict=True)))
    moved = {dim for move in moves for dim in move.factors}
    fixed = [dim for dim in stuck if dim not in moved and dim not in ranged]
    cause = oracle.unanswered[unanswered] if len(oracle.unanswered) > unanswered else None
    if is_cut_short:
        cause = f"finding how the dims depend on each other took over {_MOST_QUESTIONS} calls"
    told = [
        _fix(layout, oracle, dim, cause)
        for dim in fixed
        if not is_own_reference or is_settled_by_weights(dim)
    ]
    return list(dict.fromkeys(filter(None, told)))


def _learn_periods(
    layout: Layout, oracle: Oracle, base: Mapping[str, int], moves: Mapping[str, Move]
) -> None:
    """A period takes many questions, so the other dims are as small as they are known to go."""
    small = dict(layout.example)
    for lead, move in moves.items():
        takes = functools.partial(_takes, layout, oracle, {**small, lead: base[lead]}, {lead: 1})
        if period := find_period(takes, base[lead], move.step, _is_quick(layout, oracle)):
            layout.periods[lead] = period
            shorter = {**small, lead: small[lead] % period.length + 2 * period.length}
            if shorter[lead] < small[lead] and oracle.measure(layout.shapes(shorter)):
                small = shorter


def _fix(layout: Layout, oracle: Oracle, dim: str, cause: str | None) -> Gap | Note | None:
    """Fix a dim that was not seen to move. With a `cause`, the experiments did not show that it cannot."""
    size, is_optional = layout.example[dim], layout.declared[dim].optional
    layout.replace(dim, str(size))
    if is_optional:
        return Gap(Missing.SOME_SIZES, f"some axes were taken to be fixed: {cause}") if cause else None
    if cause:
        advice = f"give --dim {dim}=LOW..HIGH, and any ties with --input or --where"
        return Gap(
            Missing.DIM_NEVER_VARIED,
            f"{dim} is declared dynamic, and stayed at {size}: {cause}. To try it, {advice}",
        )
    layout.assumptions.append(Assumption(fact=f"{dim}={size}", ground="experiment"))
    rejected = f"{oracle.reference.name} rejected each other size that was tried"
    return Note(f"{dim} is declared dynamic, but was kept at {size}: {rejected}")


def _rare_moves(
    layout: Layout, oracle: Oracle, base: Mapping[str, int], stuck: list[str], found: list[Move]
) -> list[Move]:
    """Before a declared dim is given up, try the steps that its size allows: alone, and with its equals."""
    is_quick, moves = _is_quick(layout, oracle), list[Move]()
    for size in dict.fromkeys(base[dim] for dim in stuck):
        equal = [dim for dim in stuck if base[dim] == size]
        # A size may be a multiple of its step, or have one more for a class token or a last sample.
        steps = [n for n in range(1, size + 1) if size % n < 2 or (is_quick and n <= _LONGEST_STEP)]
        for dims in dict.fromkeys([*((dim,) for dim in equal), tuple(equal)]):
            factors, trial = dict.fromkeys(dims, 1), [*found, *moves, Move(dict.fromkeys(dims, 1), 1)]
            if any(dim in move.factors for move in moves for dim in dims) or not all(
                _lead(m, trial, layout) for m in trial
            ):
                continue
            taken = (
                n for n in steps if any(_takes(layout, oracle, base, factors, sign * n) for sign in (1, -1))
            )
            if step := next(taken, None):
                moves.append(Move(factors, step))
    return moves


def _is_quick(layout: Layout, oracle: Oracle) -> bool:
    example = oracle.measure(layout.shapes({}))
    return example is not None and example.work <= _QUICK_WORK


def _untie(layout: Layout, oracle: Oracle, base: Mapping[str, int]) -> dict[str, int]:
    """Give its own dim to each axis that was tied by a guess, and that can move alone. Gives `base` with those."""
    base = dict(base)

    def moves_alone(path: str, index: int) -> bool:
        shapes = layout.shapes(base)
        moved = (
            [*shapes[path][:index], shapes[path][index] + step, *shapes[path][index + 1 :]]
            for step in _JOINT_STEPS
        )
        return any(oracle.measure({**shapes, path: shape}) for shape in moved)

    for dim in [dim for dim in layout.example if dim in layout.guessed]:
        for path, index in reversed(layout.places(dim)[1:]):
            if len(layout.example) >= MAX_DIMS or not moves_alone(path, index):
                layout.assumptions.append(
                    Assumption(fact=f"{len(layout.places(dim))} like axes are all {dim}", ground="experiment")
                )
                break
            own = layout.axes[path][index] = layout.add(dim, layout.example[dim], layout.declared[dim])
            base[own] = base[dim]
    return base


def _off_one(layout: Layout, oracle: Oracle) -> dict[str, int]:
    """The example with no size of 1, where that is taken. Broadcasting lets a 1 pass beside any other size."""
    ones = [dim for dim, size in layout.example.items() if size == 1]
    by_axis = [
        [dim for dim in ones if any(i == axis for _, i in layout.places(dim))] for axis in range(MAX_RANK)
    ]
    for dims in (ones, *by_axis):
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
    layout: Layout, oracle: Oracle, base: Mapping[str, int], stuck: list[str], is_own_reference: bool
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
            or (is_own_reference and not is_tie)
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
        counts = sorted({*range(2, min(len(among), most) + 1), len(among)} - {0, 1})
        for dims in (dims for count in counts for dims in itertools.combinations(among, count)):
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
            text += f"{offset:+}" if offset else ""
            layout.assumptions.append(Assumption(fact=f"{dim} == {text}", ground="experiment"))
            layout.replace(dim, text)
