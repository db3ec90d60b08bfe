"""Which of a call's axes may change, and how they hang together, found by asking eager."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from atlas.derive.calls import Axis, Call, NoSpec, Operand
from atlas.derive.values import rows
from everyshape.atlas.operators import DIMS, SPAN, linear_text

_MOST_APART, _RANDOM_POINTS, _LARGEST_STEP = 3, 10, 8


class Line(NamedTuple):
    """The sizes of an axis: `lowest`, and `step` more for each step of a dim."""

    dim: str
    step: int
    lowest: int


Lines = dict[Axis, Line]
# The steps that each dim has taken from its lowest size.
Point = Mapping[str, int]


def derive_lines(call: Call) -> Lines:
    """Raises NoSpec where no axis may change."""
    lines: Lines = {}
    for group, step in sorted(_groups(call), key=lambda found: _axes(call).index(found[0][0])):
        size = lowest = call.size(group[0])
        while lowest > step and _takes(call, group, lowest - step):
            lowest -= step
        used = list(dict.fromkeys(line.dim for line in lines.values()))
        # A group that cannot move alone may move in step with another, as an index does with its table.
        choices = itertools.product([*DIMS[len(used) : len(used) + 1], *used], dict.fromkeys([lowest, size]))
        for dim, start in choices:
            wider = {**lines, **dict.fromkeys(group, Line(dim, step, start))}
            if all(call.result(sizes_at(wider, point)) is not None for point in _points(wider)):
                lines = wider
                break
    if not lines:
        raise NoSpec("eager takes its samples at no other shape")
    call.bound = {position: axis for position, axis in call.bound.items() if axis in lines or _is_made(call)}
    return lines


def sizes_at(lines: Lines, point: Point) -> dict[Axis, int]:
    return {axis: line.lowest + line.step * point[line.dim] for axis, line in lines.items()}


def ranges_of(lines: Lines) -> dict[str, list[int]]:
    """Each dim is the size of its smallest axis, or that over its step."""
    lows: dict[str, int] = {}
    for line in lines.values():
        low = max(1, line.lowest // line.step)
        lows[line.dim] = min(low, lows.get(line.dim, low))
    return {dim: [low, low + SPAN - 1] for dim, low in lows.items()}


def axis_texts(operand: Operand, lines: Lines) -> list[str]:
    ranges, texts = ranges_of(lines), []
    for position, size in enumerate(operand.sample.shape):
        if line := lines.get(Axis(operand.name, position)):
            texts.append(linear_text(line.dim, line.step, line.lowest - line.step * ranges[line.dim][0]))
        else:
            texts.append(str(size))
    return texts


def index_range(call: Call, index: Operand, lines: Lines) -> str:
    """The values of an index, up to the size of the axis or the tensor that eager holds it to."""
    each = [sizes_at(lines, point) for point in _points(lines)]
    counts = [rows(call, index, sizes) or 1 for sizes in each]
    tables: dict[str, list[int]] = {}
    for operand in call.operands:
        shapes = [[s.get(Axis(operand.name, i), n) for i, n in enumerate(operand.sample.shape)] for s in each]
        texts = [text if text.isalnum() else f"({text})" for text in axis_texts(operand, lines)]
        tables.update({text: [shape[i] for shape in shapes] for i, text in enumerate(texts)})
        tables["*".join(texts)] = [math.prod(shape) for shape in shapes]
    table = next((text for text, sizes in tables.items() if text and sizes == counts), str(min(counts)))
    assert index.span is not None
    lowest = f"-{table}" if index.sample.min() < 0 and table.isalnum() else int(index.span[0])
    return f"{lowest}..{int(table) - 1 if table.isdecimal() else f'{table}-1'}"


def _axes(call: Call) -> list[Axis]:
    """An axis of size 1 is there to be broadcast or squeezed, and stays, unless it is a layer's batch."""
    is_layer = len(call.inputs) == 1 and (".nn." in call.name or len(call.operands) > 1)
    return [
        Axis(each.name, position)
        for each in call.inputs
        for position, size in enumerate(each.sample.shape)
        if (size > 1 or (is_layer and position == 0)) and Axis(each.name, position) not in call.fixed
    ]


def _is_made(call: Call) -> bool:
    return not any(isinstance(leaf, Operand) for leaf in call.leaves)


def _groups(call: Call) -> Iterator[tuple[list[Axis], int]]:
    """The smallest sets of equal axes that eager lets grow together, each with its step."""
    for size in dict.fromkeys(map(call.size, _axes(call))):
        left = [axis for axis in _axes(call) if call.size(axis) == size]
        groups: list[tuple[list[Axis], int]] = []
        for binds in (False, True):
            for count in [*range(1, _MOST_APART + 1), None]:
                for group in map(list, itertools.combinations(left, count or len(left))):
                    is_free = group and set(group) <= set(left)
                    if is_free and (
                        step := _step_with_integers(call, group) if binds else _step(call, group)
                    ):
                        groups.append((group, step))
                        left = [axis for axis in left if axis not in group]
            for axis, (group, step) in itertools.product(list(left), groups):
                if axis in left and _takes(call, [*group, axis], size + step):
                    group.append(axis)
                    left.remove(axis)
        yield from groups


def _step(call: Call, group: Sequence[Axis]) -> int | None:
    size = call.size(group[0])
    if not _takes(call, group, 2 * size):
        return None
    steps = range(1, min(size, _LARGEST_STEP) + 1)
    return next((s for s in steps if all(_takes(call, group, size + n * s) for n in (1, 2))), None)


def _step_with_integers(call: Call, group: Sequence[Axis]) -> int | None:
    """Sizes hide in arguments, as in `x.view(5, 5)`: let one of the equal integers follow the group, or all."""
    before, size = call.bound, call.size(group[0])
    equal = [
        i for i, leaf in enumerate(call.leaves) if type(leaf) is int and leaf == size and i not in before
    ]
    for positions in [*([position] for position in equal), *([equal] if len(equal) > 1 else [])]:
        call.bound = {**before, **dict.fromkeys(positions, group[0])}
        if step := _step(call, group):
            return step
    call.bound = before
    return None


def _takes(call: Call, group: Sequence[Axis], size: int) -> bool:
    return call.result(dict.fromkeys(group, size)) is not None


def _points(lines: Lines) -> Iterator[Point]:
    """The lowest point, each dim alone at its highest, and some others."""
    dims, chance = sorted({line.dim for line in lines.values()}), random.Random(0)
    for highest in [None, *dims]:
        yield {dim: (SPAN - 1) * (dim == highest) for dim in dims}
    for _ in range(_RANDOM_POINTS):
        yield {dim: chance.randrange(SPAN) for dim in dims}
