"""Write each input's spec, with values that are valid for it."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from everyshape.engine.references.base import ReferenceLost
from everyshape.engine.tables import with_table_ranges
from everyshape.infer.draft import Draft, Leaf
from everyshape.infer.layout import Layout
from everyshape.infer.oracle import Oracle
from everyshape.infer.roles import cache_axis
from everyshape.protocol.errors import WorkerLost
from everyshape.protocol.reference import DataReport
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.search.probe import draw, make_inputs
from everyshape.spec.expression import Range
from everyshape.spec.signature import Signature
from everyshape.spec.tensors import RARELY_EMPTY, parse_tensor

# One draw may be taken by luck, though a slow model gets no more.
_DRAWS = 2
# So few floats with no dynamic axis are settings, such as a speed, which are seldom negative.
_MOST_SETTINGS = 8
# How far an offset is drawn beyond the length of its cache.
_FORGOTTEN = 16


def follow(oracle: Oracle, inputs: Tensors) -> DataReport | None:
    with contextlib.suppress(WorkerLost, ReferenceLost):
        return oracle.reference.follow(inputs)
    return None


def write_specs(
    draft: Draft, layout: Layout, oracle: Oracle, ranges: Mapping[str, Range], has_sample: bool
) -> dict[str, str]:
    """Each input gets the widest values that the reference takes, and makes numbers of, with the rest as they were.

    With `has_sample`, the example is the first sample.
    """
    base = oracle.inputs(layout.shapes({}))
    # The first answer was for other values, where the tables have since been found.
    known = oracle.measure_inputs(base) if oracle.indices else oracle.measure(layout.shapes({}))
    draws = 1 if oracle.is_slow else _DRAWS

    def suits(chosen: Mapping[str, str]) -> bool:
        tensors = {path: parse_tensor(text) for path, text in chosen.items() if not draft[path].given}
        for seed in range(draws if known and tensors else 0):
            drawn = {
                path: Tensor(tensor.dtype, draw(tensor, layout.example, seed * len(draft) + number))
                for number, (path, tensor) in enumerate(tensors.items())
            }
            measure = oracle.measure_inputs({**base, **drawn})
            if measure is None or (known and known.is_finite and not measure.is_finite):
                return False
        return True

    choices = {path: list(_choices(draft, layout, oracle, path)) for path in draft}
    specs = {path: each[0] for path, each in choices.items()}
    doubtful = {path: specs[path] for path, each in choices.items() if len(each) > 1}
    is_suited = suits(doubtful)
    for path in () if is_suited else doubtful:
        specs[path] = next((text for text in choices[path] if suits({path: text})), specs[path])
    specs = _with_tables(specs, layout, oracle, ranges)
    if (is_suited and all(path in doubtful or draft[path].given for path in specs)) or suits(specs):
        return specs
    # No spec describes what the model needs of these values, so the example's own are used.
    copies = {
        path: f"example {leaf.dtype}[{','.join(layout.axes[path])}]"
        for path, leaf in draft.items()
        if leaf.example is not None and not leaf.given and leaf.role not in ("mask", "padding", "positions")
    }
    unsuited = {path: text for path, text in copies.items() if not suits({path: specs[path]})}
    rest = {path: text for path, text in specs.items() if path not in unsuited}
    return {**specs, **(unsuited if suits(rest) else copies)} if has_sample else specs


def _choices(draft: Draft, layout: Layout, oracle: Oracle, path: str) -> Iterator[str]:
    leaf = draft[path]
    role, shape, example = leaf.role, f"[{','.join(layout.axes[path])}]", leaf.example

    def structured(kind: str, usual: str) -> str:
        return kind + ("" if leaf.dtype == usual else f".{leaf.dtype}") + shape

    if leaf.given:
        yield leaf.given.text
    elif role in ("mask", "padding"):
        mask = structured(role, "int64" if role == "mask" else "bool")
        yield f"{mask}:full+right+left+{RARELY_EMPTY}" if len(leaf.axes) == 2 else f"{mask}:full+right"
    elif role == "positions":
        cache = cache_axis(draft, path)
        first = 0 if example is None else example.min(initial=2**31) % 2**31
        if cache:
            first = layout.axes[cache[0]][cache[1]]
        yield structured("positions", "int64") + (f":{first}" if first else "")
    elif leaf.structure:
        start = " ".join([*leaf.structure.traits, leaf.dtype + shape])
        yield from (start + values for values in _structured_values(draft, layout, oracle, path))
    else:
        listed = _listed_values(leaf, layout, oracle, path)
        yield from (leaf.dtype + shape + values for values in [*listed, *_values(draft, oracle, path)])


def _structured_values(draft: Draft, layout: Layout, oracle: Oracle, path: str) -> Iterator[str]:
    leaf = draft[path]
    assert leaf.structure is not None
    _, low, bound, offset = leaf.structure
    if bound:
        high = layout.axes[bound[0]][bound[1]] + (f"{offset:+}" if offset else "")
        # A count of what has gone by may be more than a cache still holds.
        yield from [f":{high}..{high}+{_FORGOTTEN}"] if low is None and leaf.role == "data" else ()
        yield f":{high if low is None else low}..{high}"
    else:
        yield "" if path in oracle.indices else _range_of(leaf.example)


def _range_of(example: Any) -> str:
    low, high = example.min().item(), example.max().item()
    return f":{low}..{high}" if isinstance(low, int) else f":{low:.4g}..{high:.4g}"


def _listed_values(leaf: Leaf, layout: Layout, oracle: Oracle, path: str) -> list[str]:
    """For one integer that is tested for being some numbers: those that are taken, and one other if it is."""
    if "int" not in leaf.dtype or any(axis.dynamic or axis.size != 1 for axis in leaf.axes):
        return []
    limits, shapes = np.iinfo(leaf.dtype), layout.shapes({})
    tested = {int(n) for n in leaf.equals if limits.min <= n < limits.max and n == int(n)}
    if not tested or path in oracle.indices:
        return []
    known = [*([] if leaf.example is None else [leaf.example.item()]), *sorted(tested, reverse=True)]
    numbers = dict.fromkeys([*known, min(max(known) + 1, limits.max)])
    taken = [n for n in numbers if oracle.takes_values(shapes, {path: np.full(shapes[path], n)})]
    return [":" + "|".join(map(str, taken))] if taken else []


def _values(draft: Draft, oracle: Oracle, path: str) -> Iterator[str]:
    leaf = draft[path]
    finite = np.zeros(0) if leaf.example is None else leaf.example[np.isfinite(leaf.example)]
    low, high = (finite.min().item(), finite.max().item()) if finite.size else (None, None)
    if leaf.dtype == "bool" or path in oracle.indices or leaf.role == "cache":
        yield ""
    elif leaf.dtype in ("uint8", "uint16"):
        # These mostly hold pixels, which take any value.
        yield f":0..{np.iinfo(leaf.dtype).max}"
        yield from [f":{low}..{high}"] if finite.size else ("", ":1..3", ":0..1", ":0..0")
    elif "float" in leaf.dtype:
        is_setting = leaf.example is None and not any(axis.dynamic for axis in leaf.axes) and len(draft) > 1
        if is_setting and np.prod([axis.size or 0 for axis in leaf.axes]) <= _MOST_SETTINGS:
            yield ":0.5..1"
        if finite.size == 1 == np.size(leaf.example) and low and not any(axis.dynamic for axis in leaf.axes):
            # A speed or a temperature keeps its sign and its scale.
            yield ":{:.6g}..{:.6g}".format(*sorted([low / 2, low * 2]))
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
