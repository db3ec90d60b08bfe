"""Write each input's spec, with values that are valid for it."""

import contextlib
import re
from collections.abc import Iterator, Mapping

import numpy as np

from everyshape.engine.references.base import ReferenceLost
from everyshape.engine.tables import with_table_ranges
from everyshape.infer.draft import Draft
from everyshape.infer.layout import Layout
from everyshape.infer.oracle import Oracle
from everyshape.infer.roles import cache_axis, role_of, token_axis
from everyshape.protocol.errors import WorkerLost
from everyshape.protocol.reference import DataReport
from everyshape.protocol.tensor import Tensors
from everyshape.search.probe import Probe, make_inputs
from everyshape.spec.expression import Range
from everyshape.spec.signature import Signature
from everyshape.spec.tensors import RARELY_EMPTY

# One draw may be taken by luck, though a slow model gets no more.
_DRAWS = 2
# So few floats with no dynamic axis are settings, such as a speed, which are seldom negative.
_MOST_SETTINGS = 8


def follow(oracle: Oracle, inputs: Tensors) -> DataReport | None:
    with contextlib.suppress(WorkerLost, ReferenceLost):
        return oracle.reference.follow(inputs)
    return None


def write_specs(draft: Draft, layout: Layout, oracle: Oracle, ranges: Mapping[str, Range]) -> dict[str, str]:
    """Each input gets the widest values that the reference takes, and makes numbers of, with the rest as they were."""
    base = oracle.inputs(layout.shapes({}))
    # The first answer was for other values, where the tables have since been found.
    known = oracle.measure_inputs(base) if oracle.indices else oracle.measure(layout.shapes({}))
    draws = 1 if oracle.is_slow else _DRAWS

    def suits(chosen: Mapping[str, str]) -> bool:
        used = {
            dim: ranges[dim]
            for dim in ranges
            if any(re.search(rf"\b{dim}\b", text) for text in chosen.values())
        }
        signature = Signature({f"x{i}": text for i, text in enumerate(chosen.values())}, used)
        for seed in range(draws if known else 0):
            drawn = make_inputs(signature, Probe.at(layout.example, seed)).values()
            measure = oracle.measure_inputs({**base, **dict(zip(chosen, drawn, strict=True))})
            if measure is None or (known and known.is_finite and not measure.is_finite):
                return False
        return True

    choices = {path: list(_choices(draft, layout, oracle, path)) for path in draft}
    specs = {path: each[0] for path, each in choices.items()}
    if (doubtful := {path: specs[path] for path, each in choices.items() if len(each) > 1}) and not suits(
        doubtful
    ):
        for path in doubtful:
            specs[path] = next((text for text in choices[path] if suits({path: text})), specs[path])
    return _with_tables(specs, layout, oracle, ranges)


def _choices(draft: Draft, layout: Layout, oracle: Oracle, path: str) -> Iterator[str]:
    leaf = draft[path]
    role, shape, example = role_of(path, leaf), f"[{','.join(layout.axes[path])}]", leaf.example
    tokens = token_axis(draft, path) if role == "lengths" else None

    def structured(kind: str, usual: str) -> str:
        return kind + ("" if leaf.dtype == usual else f".{leaf.dtype}") + shape

    if leaf.given:
        yield leaf.given.text
    elif role in ("mask", "padding"):
        mask = structured(role, "int64" if role == "mask" else "bool")
        yield f"{mask}:full+right+left+{RARELY_EMPTY}" if len(leaf.axes) == 2 else f"{mask}:full+right"
    elif role == "switch":
        yield structured("mask", "int64") + ":full"
    elif role == "positions":
        cache = cache_axis(draft, path)
        first = 0 if example is None else example.min(initial=2**31) % 2**31
        if cache:
            first = layout.axes[cache[0]][cache[1]]
        yield structured("positions", "int64") + (f":{first}" if first else "")
    elif tokens:
        length = layout.axes[tokens[0]][tokens[1]]
        yield from (f"{leaf.dtype}{shape}:{low}..{length}" for low in (1, length))
    else:
        yield from (leaf.dtype + shape + values for values in _values(draft, oracle, path))


def _values(draft: Draft, oracle: Oracle, path: str) -> Iterator[str]:
    leaf = draft[path]
    finite = np.zeros(0) if leaf.example is None else leaf.example[np.isfinite(leaf.example)]
    low, high = (finite.min().item(), finite.max().item()) if finite.size else (None, None)
    if leaf.dtype == "bool" or path in oracle.indices or role_of(path, leaf) == "cache":
        yield ""
    elif leaf.dtype in ("uint8", "uint16"):
        # These mostly hold pixels, which take any value.
        yield f":0..{np.iinfo(leaf.dtype).max}"
        yield from [f":{low}..{high}"] if finite.size else ("", ":1..3", ":0..1", ":0..0")
    elif "float" in leaf.dtype:
        is_setting = leaf.example is None and not any(axis.dynamic for axis in leaf.axes) and len(draft) > 1
        if is_setting and np.prod([axis.size or 0 for axis in leaf.axes]) <= _MOST_SETTINGS:
            yield ":0.5..1"
        yield from ("", ":0..1", ":0.5..1", *([f":{low:.6g}..{high:.6g}"] if finite.size else []))
    elif low is None or high is None:
        yield from ("", ":1..3", ":0..1", ":0..0")
    else:
        if low == high:
            yield from (f":{min(low, least)}..{max(high, 3)}" for least in (0, 1))
            yield f":{min(low, 0)}..{max(high, 1)}"
        yield f":{low}..{high}"


def _with_tables(
    specs: dict[str, str], layout: Layout, oracle: Oracle, ranges: Mapping[str, Range]
) -> dict[str, str]:
    if not oracle.indices:
        return specs
    example = {dim: min(max(size, ranges[dim][0]), ranges[dim][1]) for dim, size in layout.example.items()}
    signature = Signature(specs, ranges, [], example)
    # A second shape tells a table of a fixed size from one that is as long as an input.
    grown = {dim: min(size + layout.step(dim), ranges[dim][1]) for dim, size in example.items()}
    learnt = with_table_ranges(
        signature, 0, lambda probe: follow(oracle, make_inputs(signature, probe)), [example, grown]
    )
    return {path: tensor.text for path, tensor in learnt.inputs.items()}
