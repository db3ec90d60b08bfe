"""Which values an operand may take: its range, its structure, and the table that it indexes."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import torch

from atlas.derive.calls import Axis, Call, NoSpec, Operand, are_equal

_MOST_KEPT, _MOST_ROWS = 150, 400
# The domains of torch's functions, the narrowest first. Each stays clear of its poles.
_SPANS = {
    (0, 1): (0.05, 0.95),
    (-1, 1): (-0.95, 0.95),
    (1, math.inf): (2.1, 9.0),
    (0, math.inf): (0.05, 9.0),
    (-1, math.inf): (-0.95, 9.0),
}
# What may move a result that plain values leave still: some zeros, or a larger scale.
_STIRRED = ("{0} * ({0}.abs() > 0.6)", "{0} * 1000")
_NON_FINITE = "{0} / ({0} * 9).round().remainder(2) * ({0}.abs() > 0.3)"


def _is_symmetric(x: torch.Tensor) -> bool:
    return x.dim() > 1 and x.shape[-1] == x.shape[-2] > 1 and torch.allclose(x, x.mT, atol=1e-5)


def _is_triangle(x: torch.Tensor) -> bool:
    return x.dim() > 1 and min(x.shape[-2:]) > 1 and torch.equal(x, x.triu()) and bool(x.triu(1).any())


# Those that chance never gives a sample. The diagonal keeps a matrix far from singular.
_STRUCTURES: dict[str, Callable[[torch.Tensor], bool]] = {
    "{0} @ {0}.transpose(-1, -2) + torch.eye({0}.shape[-1])": lambda x: (
        _is_symmetric(x) and not torch.linalg.cholesky_ex(x).info.any()
    ),
    "{0} + {0}.transpose(-1, -2)": _is_symmetric,
    "{0}.triu() + 4 * torch.eye(*{0}.shape[-2:])": _is_triangle,
    "{0}.tril() + 4 * torch.eye(*{0}.shape[-2:])": lambda x: x.dim() > 1 and _is_triangle(x.mT),
}
# Those that chance often gives a small sample, so that they count only where every sample has them.
_HABITS: dict[str, Callable[[torch.Tensor], bool]] = {
    "({0} > 0).to({0}.dtype) * 2 - 1": lambda x: bool((x.abs() == 1).all()),
    "{0}.sort(-1).values": lambda x: bool((x.diff() >= 0).all()) and x.is_floating_point(),
}


def habits_of(calls: Sequence[Call]) -> dict[str, str]:
    """The structure that the operands of one name have in all of an operator's samples."""
    habits: dict[str, str] = {}
    for name in {operand.name for call in calls for operand in call.inputs}:
        own = [o.sample for call in calls for o in call.inputs if o.name == name and o.dtype != "bool"]
        own = [sample for sample in own if sample.dim() and sample.shape[-1] > 1]
        if sum(sample.numel() for sample in own) >= 8:
            fitting = [structure for structure, fits in _HABITS.items() if all(map(fits, own))]
            habits.update(zip([name], fitting, strict=False))
    return habits


def settle_values(call: Call, habits: Mapping[str, str], kept: Collection[str]) -> list[Operand]:
    """Give each operand the widest values at which eager answers as finitely as for the sample.

    Returns those that are indices. They stay at their lowest until the dims are known. Raises NoSpec.
    """
    for operand in call.operands:
        sample = operand.sample
        if operand.name in kept:
            _keep(operand)
        elif operand.is_integer:
            operand.span = int(sample.min()), int(sample.max())
        elif sample.is_floating_point():
            operand.span = next(
                (
                    span
                    for (low, high), span in _SPANS.items()
                    if low <= sample.min() and sample.max() <= high
                ),
                None,
            )
            if operand.role == "input":
                operand.structure = next((text for text, fits in _STRUCTURES.items() if fits(sample)), None)
        if operand.role == "input" and operand.name in habits and sample.dim():
            operand.structure, operand.span = habits[operand.name], (0, 1) if operand.is_integer else None
    sampled = call.run({operand.name: operand.sample for operand in call.operands})
    # Infinity may be the right answer, as for a row that is wholly masked, so NaN is what shows a wrong domain.
    must_be_number = not any(result.isnan().any() for result in sampled)

    def is_sound(draws: int) -> bool:
        each = (call.result({}) for _ in range(draws))
        return all(r is not None and not (must_be_number and any(t.isnan().any() for t in r)) for r in each)

    for operand in [each for each in call.inputs if each.is_integer and not is_sound(3)]:
        _keep(operand)
    for operand in (each for each in call.operands if each.span and each.sample.is_floating_point()):
        if operand.name == "running_var":
            continue  # Training does not read it, so eager would take a negative one.
        narrowest = operand.span
        assert narrowest is not None
        for operand.span in [None, *reversed(_SPANS.values()), narrowest]:
            holds_sample = (
                not operand.span or operand.span[0] <= narrowest[0] <= narrowest[1] <= operand.span[1]
            )
            # Few elements take many draws to leave a domain.
            if holds_sample and is_sound(max(3, 60 // operand.sample.numel())):
                break
    if not is_sound(3):
        raise NoSpec("its samples have a structure that a fresh draw loses")
    if not call.inputs:
        raise NoSpec("none of its tensors can be drawn afresh")
    _make_informative(call)
    indices = [
        each for each in call.inputs if each.is_integer and not each.structure and rows(call, each, {})
    ]
    for operand in indices:
        lowest = 0 if _takes(call, operand, {}, 0) else max(0, int(operand.sample.min()))
        operand.span = lowest, lowest
    return indices


def rows(call: Call, index: Operand, sizes: Mapping[Axis, int]) -> int | None:
    """The lowest positive value that eager refuses for an operand, or None where it takes them all."""
    taken, refused = 0, _MOST_ROWS
    if _takes(call, index, sizes, refused):
        return None
    while refused - taken > 1:
        middle = (taken + refused) // 2
        taken, refused = (middle, refused) if _takes(call, index, sizes, middle) else (taken, middle)
    return refused


def _takes(call: Call, index: Operand, sizes: Mapping[Axis, int], value: int) -> bool:
    return (
        call.result(sizes, **{index.name: torch.full_like(call.draw(sizes)[index.name], value)}) is not None
    )


def _keep(operand: Operand) -> None:
    if operand.sample.numel() > _MOST_KEPT:
        raise NoSpec("its samples have a structure that a fresh draw loses")
    operand.role = "kept"


def _make_informative(call: Call) -> None:
    """Agreement on a result that never changes would show nothing."""

    def varies() -> bool:
        zeros = {each.name: torch.zeros_like(each.sample) for each in call.inputs}
        each = [r for r in [*(call.result({}) for _ in range(30)), call.result({}, **zeros)] if r is not None]
        return not all(are_equal(each[0], other) for other in each[1:])

    first = call.inputs[0]
    if varies() or any(each.is_integer for each in call.inputs) or not first.sample.is_floating_point():
        return
    # NaN is ordinary input only to a test for it. Elsewhere it would turn a caveat into the verdict.
    is_test = all(result.dtype == torch.bool for result in call.result({}) or ())
    structure = first.structure
    for first.structure in [*_STIRRED, *([_NON_FINITE] if is_test else [])]:
        if varies():
            return
    first.structure, call.reads_only_sizes = structure, True
    if len(call.result({}) or ()) != 1:
        raise NoSpec("its result does not depend on its inputs' values")
