"""Settle by experiment which inputs are masks, lengths and caches, and which outputs mean nothing at the padding."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from everyshape.compare.usual import typical_size
from everyshape.infer.draft import Draft, Place, example_shapes
from everyshape.infer.oracle import Oracle
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.search.probe import Probe, as_dtype, make_inputs, mask_rows
from everyshape.spec.case import ALL_OUTPUTS
from everyshape.spec.signature import Signature

# An element has changed where it moved by this share of its output's typical size, which rounding does not reach.
_CHANGE = 1e-5
# Padding's contents must reach less than this share of the elements that the same contents reach as tokens.
_PADDING_REACH = 0.9
# Each set of axes that may hold the tokens costs up to eight runs.
_MOST_TOKEN_SETS = 3
# A small table may give the same id again.
_DRAWS = 3


def settle_roles(draft: Draft, oracle: Oracle) -> None:
    """Set each input's `role`. One that no experiment decides keeps what its name suggests, and excuses nothing."""
    for path, leaf in draft.items():
        if leaf.given or (path in oracle.indices and leaf.role == "data"):
            continue
        if _could_be_a_mask(draft, path):
            _test_mask(draft, oracle, path)
        elif len(leaf.axes) == 1 and "int" in leaf.dtype and leaf.role != "positions":
            _test_lengths(draft, oracle, path)
    _find_caches(draft, oracle)


def _could_be_a_mask(draft: Draft, path: str) -> bool:
    leaf = draft[path]
    if len(leaf.axes) != 2 or (leaf.axes[1].size or 0) < 2 or leaf.role == "positions":
        return False
    if leaf.example is None:
        return "float" not in leaf.dtype or leaf.role != "data"
    # Padding lies at one end of a row.
    is_padded = (np.count_nonzero(np.diff(leaf.example != 0, axis=-1), axis=-1) <= 1).all()
    is_added = "float" in leaf.dtype and not leaf.example.any()
    return bool(np.isin(leaf.example, (0, 1)).all() and not is_added and (is_padded or leaf.role != "data"))


def _test_mask(draft: Draft, oracle: Oracle, path: str) -> None:
    """A mask's padding is the side whose contents reach less of the outputs."""
    leaf, shapes = draft[path], example_shapes(draft)
    length = shapes[path][1]
    for places in _token_sets(draft, path):
        # A causal model shows it only on the left, and one that sums its mask only on the right.
        left = np.arange(length) < length // 2
        for half in (left, left[::-1]):
            marked = np.broadcast_to(half, shapes[path]).copy()
            of_ones, of_zeros = (_reach(draft, oracle, {path: m}, places, half) for m in (marked, ~marked))
            if of_ones is None or of_zeros is None:
                continue
            if min(of_ones, of_zeros) < _PADDING_REACH * max(of_ones, of_zeros):
                leaf.role, leaf.tokens = "mask" if of_zeros < of_ones else "padding", places[0]
                oracle.forget()
                return


def _test_lengths(draft: Draft, oracle: Oracle, path: str) -> None:
    """What lies beyond a length reaches less of the outputs."""
    leaf, shapes = draft[path], example_shapes(draft)
    if leaf.example is not None and leaf.example.min(initial=1) < 1:
        return
    longest = 2 if leaf.example is None else max(leaf.example.max(initial=0), 2)
    places = [
        (name, index)
        for name, other in draft.items()
        if other.role == "data" and len(other.axes) > 1 and shapes[path][0] in shapes[name][:2]
        for index, axis in enumerate(other.axes)
        if axis.dynamic and shapes[name][index] >= longest and axis != leaf.axes[0]
    ]
    for name, index in sorted(places, key=lambda place: shapes[place[0]][place[1]])[:_MOST_TOKEN_SETS]:
        size = shapes[name][index]
        short, count = size - size // 2, shapes[path][0]
        reaches = (
            _reach(draft, oracle, {path: np.array(lengths)}, [(name, index)], np.arange(size) >= short)
            # Many models need one row that fills the axis.
            for lengths in ([size] * count, [*[size] * (count > 1), *[short] * max(count - 1, 1)])
        )
        of_full, of_short = reaches
        if of_full and of_short is not None and of_short < _PADDING_REACH * of_full:
            leaf.role, leaf.tokens = "lengths", (name, index)
            oracle.forget()
            return


def _token_sets(draft: Draft, mask: str) -> Iterator[list[Place]]:
    """The axes that a mask may be about: one of its length, or those of a cache, with any new tokens first."""
    shapes, length = example_shapes(draft), draft[mask].axes[1].size or 0
    others = [path for path in draft if path != mask and draft[path].role in ("data", "cache")]

    def cached(size: int) -> list[Place]:
        axes = ((path, index, axis) for path in others for index, axis in enumerate(draft[path].axes))
        return [
            (p, i)
            for p, i, axis in axes
            if i and axis.dynamic and axis.size == size and "float" in draft[p].dtype
        ]

    equal = [(path, 1) for path in others if shapes[path][:2] == shapes[mask]]
    equal += [(path, 0) for path in others if shapes[path][:2] == shapes[mask][::-1] != shapes[mask]]
    yield from ([place] for place in equal[:_MOST_TOKEN_SETS])
    for path in [path for path in others if len(shapes[path]) in (2, 3)][:_MOST_TOKEN_SETS]:
        if shapes[path][1] < length and (
            past := [each for each in cached(length - shapes[path][1]) if each[0] != path]
        ):
            yield [(path, 1), *past]
    if set(cached(length)) - set(equal):
        yield cached(length)


def _reach(
    draft: Draft, oracle: Oracle, given: Mapping[str, Any], places: Sequence[Place], chosen: Any
) -> int | None:
    """How many elements of the outputs change with the `chosen` positions. The first axis holds the last of them."""
    before = oracle.varied_inputs(example_shapes(draft), given, seed=0)
    other, after = oracle.varied_inputs(example_shapes(draft), given, seed=1), dict(before)
    for number, (path, axis) in enumerate(places):
        size = before[path].array.shape[axis]
        after[path] = _mixed(
            before[path], other[path], axis, chosen[:size] if number else chosen[len(chosen) - size :]
        )
    answers = oracle.outputs(before), oracle.outputs(after)
    if answers[0] is None or answers[1] is None:
        return None
    return sum(_count_changes(tensor, answers[1].get(name)) for name, tensor in answers[0].items())


def _mixed(one: Tensor, other: Tensor, axis: int, chosen: Any) -> Tensor:
    along = chosen.reshape(-1, *[1] * (one.array.ndim - axis - 1))
    return Tensor(one.dtype, np.where(along, other.array, one.array))


def _count_changes(before: Tensor, after: Tensor | None) -> int:
    if after is None or before.array.shape != after.array.shape:
        return int(before.array.size)
    least = _CHANGE * typical_size(before.array) if before.is_float else 0
    return int(np.count_nonzero(~np.isclose(before.array, after.array, _CHANGE, least, equal_nan=True)))


def _find_caches(draft: Draft, oracle: Oracle) -> None:
    """A cache is an input that some output continues."""
    likely = [
        path
        for path, leaf in draft.items()
        if "float" in leaf.dtype
        and len(draft) > 1
        and any(axis.dynamic for axis in leaf.axes)
        and not leaf.given
    ]
    if not likely or oracle.is_slow:
        return
    inputs = oracle.varied_inputs(example_shapes(draft), {}, seed=0)
    outputs = oracle.outputs(inputs) or {}
    for path in likely:
        for output in outputs.values():
            axis = continued_axis(inputs[path], output)
            if axis is not None and draft[path].axes[axis].dynamic:
                draft[path].role, draft[path].tokens = "cache", (path, axis)


def continued_axis(given: Tensor, made: Tensor) -> int | None:
    """The axis along which an output starts with an input, and then goes on."""
    if given.is_float != made.is_float or given.array.ndim != made.array.ndim:
        return None
    sizes = list(zip(given.array.shape, made.array.shape, strict=True))
    differing = [axis for axis, (old, new) in enumerate(sizes) if old != new]
    if len(differing) != 1 or sizes[differing[0]][0] > sizes[differing[0]][1]:
        return None
    start = made.array[tuple(slice(old) for old, _ in sizes)]
    return differing[0] if np.array_equal(start, as_dtype(given.array, made.dtype)) else None


def find_padded_outputs(draft: Draft, oracle: Oracle, signature: Signature) -> dict[str, str]:
    """The masks of each output whose own values at the padding follow the padding's contents, as `ignore_padding`."""
    masks = [path for path, leaf in draft.items() if leaf.role in ("mask", "padding") and leaf.tokens]
    each = {mask: _outputs_at_padding(draft, oracle, signature, mask) for mask in masks}
    if all(all(found.values()) for found in each.values()):
        masks = [mask for mask in masks if each[mask]]
        return {ALL_OUTPUTS: "+".join(masks)} if masks else {}
    following = dict.fromkeys(name for found in each.values() for name, follows in found.items() if follows)
    return {name: "+".join(mask for mask in masks if each[mask].get(name)) for name in following}


def _outputs_at_padding(draft: Draft, oracle: Oracle, signature: Signature, mask: str) -> dict[str, bool]:
    """Each output that has a position for each token, and whether it changes with a last token that is padding."""
    tokens, rows = draft[mask].tokens, {mask: mask_rows(signature, ["right:1"])[mask]}
    assert tokens is not None
    path, axis = tokens
    # Other axes may have the mask's length by chance.
    longer = {dim: signature.example[dim] + 1 for dim in signature.inputs[path].shape[axis].names}
    sizes = signature.domain.nearest({**signature.example, **longer}) or signature.example
    if not oracle.outputs(make_inputs(signature, Probe.at(sizes))):
        sizes = signature.example
    before = make_inputs(signature, Probe.at(sizes, 0, rows))
    lengths = {before[path].array.shape[axis], before[mask].array.shape[1]}
    first = oracle.outputs(before) or {}
    found = {
        name: False
        for name, tensor in first.items()
        if tensor.array.shape[:1] == before[mask].array.shape[:1] and lengths & set(tensor.array.shape[1:])
    }
    is_last = np.arange(before[path].array.shape[axis])[::-1] == 0
    for seed in range(1, _DRAWS + 1):
        other: Tensors = make_inputs(signature, Probe.at(sizes, seed, rows))
        after = _mixed(before[path], other[path], axis, is_last)
        if found and not np.array_equal(after.array, before[path].array):
            second = oracle.outputs({**before, path: after}) or first
            return {name: bool(_count_changes(first[name], second.get(name))) for name in found}
    return found
