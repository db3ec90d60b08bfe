"""The spec of each operator: calls from OpInfo's samples, and those that usual.py adds."""

import collections
import contextlib
import functools
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from atlas.derive import dims, overrides, values
from atlas.derive.calls import Axis, Call, NoSpec
from atlas.derive.samples import call_of, samples_of
from atlas.derive.usual import USUAL_CALLS, usual_specs

VERSION = f"torch {torch.__version__.partition('+')[0]}"
_MOST_CALLS, _MOST_TRIED = 12, 40


@functools.cache
def _database() -> dict[str, Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.full_name: info for info in op_db}


def names() -> list[str]:
    return sorted({*_database(), *USUAL_CALLS})


def derive(name: str) -> list[dict[str, Any]]:
    """The specs of an operator's calls. Raises NoSpec."""
    sampled = _sampled(name) if name in _database() else []
    return [*sampled, *usual_specs(name, 1 + max((spec["kind"] for spec in sampled), default=-1))]


def _sampled(name: str) -> list[dict[str, Any]]:
    """Raises NoSpec, with the commonest reason among the samples."""
    if reason := overrides.reason_to_leave_out(name):
        raise NoSpec(reason)
    info, calls, reasons = _database()[name], [], collections.Counter[str]()
    for sample in samples_of(info):
        try:
            calls.append(call_of(info, sample))
        except NoSpec as reason:
            reasons[str(reason)] += 1
        if len(calls) == _MOST_TRIED:
            break
    habits, specs, kinds = values.habits_of(calls), list[dict[str, Any]](), list[frozenset[str]]()
    reasons = collections.Counter() if calls else reasons
    for call in calls:
        torch.manual_seed(0)
        call.fixed = [Axis(call.operands[0].name, axis) for axis in overrides.fixed_axes(name)]
        try:
            spec = _spec(call, habits, overrides.kept_operands(name))
        except NoSpec as reason:
            reasons[str(reason)] += 1
            continue
        kinds += [kind for kind in [_dispatched(call)] if kind not in kinds]
        spec["kind"] = kinds.index(_dispatched(call))
        if not any(_gist(spec) == _gist(other) for other in specs):
            specs.append(spec)
        if len(specs) == _MOST_CALLS:
            break
    if not specs:
        raise NoSpec(reasons.most_common(1)[0][0])
    return sorted(specs, key=lambda spec: len(str(spec)))


def _gist(spec: dict[str, Any]) -> object:
    return spec["code"], [text.partition(":")[0] for text in spec["inputs"].values()], spec.get("buffers")


def _spec(call: Call, habits: dict[str, str], kept: list[str]) -> dict[str, Any]:
    if reason := overrides.reason_to_drop(call.code()):
        raise NoSpec(reason)
    kept = [each.name for each in call.operands if each.name in kept and each.is_integer]
    indices = values.settle_values(call, habits, kept)
    call.returns_its_input = call.inputs[0].sample.is_floating_point() and call.is_identity()
    lines, inputs = dims.derive_lines(call), {}
    for operand in call.inputs:
        span = operand.span and "{:g}..{:g}".format(*operand.span)
        span = dims.index_range(call, operand, lines) if operand in indices else span
        shape = ", ".join(dims.axis_texts(operand, lines))
        inputs[operand.name] = f"{operand.dtype}[{shape}]" + (f":{span}" if span else "")
    optional = {
        "buffers": {each.name: each.constructor() for each in call.operands if each.role != "input"},
        "structures": {each.name: each.structure for each in call.inputs if each.structure},
    }
    return {
        "code": call.code(),
        "inputs": inputs,
        "dims": dims.ranges_of(lines),
        **{key: value for key, value in optional.items() if value},
    }


def _dispatched(call: Call) -> frozenset[str]:
    """The kernels that the sample runs. Where an exporter lacks an operator, it does so for all calls with the same."""
    seen = set()

    class Watch(TorchDispatchMode):  # type: ignore[no-untyped-call]
        def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            seen.add(str(function))
            return function(*args, **(kwargs or {}))

    with contextlib.suppress(Exception), Watch():  # type: ignore[no-untyped-call]
        call.run({operand.name: operand.sample for operand in call.operands})
    return frozenset(seen)
