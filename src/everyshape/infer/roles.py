"""Guess from names which inputs are masks, positions, lengths and caches. `role_tests.py` then tries the guesses."""

import re
from typing import Any

import numpy as np

from everyshape.infer.draft import Draft, Leaf, Place, Role

_CACHE = re.compile(r"(?<![a-z])(?:past|(?:kv)?cache|present)")


def guess_role(path: str, leaf: Leaf) -> Role:
    names, rank, is_float = _names(path, leaf), len(leaf.axes), "float" in leaf.dtype
    if leaf.given and leaf.given.is_structured:
        if leaf.given.first:
            return "positions"
        return "padding" if leaf.given.marks_padding else "mask"
    if rank and "mask" in names and (kind := _mask_kind(names, leaf)):
        return kind
    if rank and not is_float and re.search(r"position|pos_id", names) and _counts_up(leaf.example):
        return "positions"
    if rank == 1 and "int" in leaf.dtype and re.search(r"len(?:gth)?s?(?![a-z])", names):
        return "lengths"
    is_cache = is_float and rank >= 3 and _CACHE.search(" ".join([path, *leaf.aliases]).lower())
    return "cache" if is_cache else "data"


def token_axis(draft: Draft, path: str) -> Place | None:
    """The axis that holds the tokens which a mask, positions or lengths are about."""
    own, leaf = _side(path), draft[path]
    if leaf.tokens:
        return leaf.tokens
    if leaf.role != "lengths":
        wanted = leaf.axes[-1].size
    else:
        wanted = None if leaf.example is None else leaf.example.max(initial=0)
    places = [
        (name, index)
        for name, other in draft.items()
        if other.role == "data"
        for index, axis in enumerate(other.axes)
        if index or len(other.axes) == 1
    ]

    def unlikeness(place: Place) -> tuple[bool, ...]:
        name, index = place
        axis, is_ids = draft[name].axes[index], "int" in draft[name].dtype
        is_other = wanted is not None and axis.size != wanted
        return (
            _side(name) != own,
            is_other and not is_ids,
            axis.dynamic is None and not is_ids,
            is_other,
            not is_ids,
        )

    return min(places, key=unlikeness, default=None)


def cache_axis(draft: Draft, path: str) -> Place | None:
    """The axis of a cache that holds the tokens before those which a mask or positions are about."""
    for name, leaf in draft.items():
        if leaf.role == "cache" and _side(path) != "encoder" and _side(name) != "encoder":
            if leaf.tokens:
                return leaf.tokens
            dynamic = [index for index, axis in enumerate(leaf.axes) if axis.dynamic and index]
            if dynamic:
                return name, min(dynamic, key=lambda index: abs(index - (len(leaf.axes) - 2)))
    return None


def _names(path: str, leaf: Leaf) -> str:
    return " ".join([path.rpartition(".")[2], *leaf.aliases]).lower()


def _side(path: str) -> str:
    found = re.search(r"encoder|cross|memory|src|source|decoder|tgt|target", path.lower())
    if found is None:
        return ""
    return "decoder" if found[0] in ("decoder", "tgt", "target") else "encoder"


def _mask_kind(names: str, leaf: Leaf) -> Role | None:
    example, is_float = leaf.example, "float" in leaf.dtype
    if example is None or not example.size:
        if is_float and len(leaf.axes) != 2:
            return None
        return "padding" if "padding_mask" in names else "mask"
    # A float mask of zeros is one that is added.
    if not np.isin(example, (0, 1)).all() or (is_float and not example.any()):
        return None
    if "attention_mask" in names and leaf.dtype != "bool":
        return "mask"
    # Whatever the side of the padding, a row's ends are mostly tokens, as is the diagonal of a causal mask.
    rows = example.reshape(-1, example.shape[-1])
    whole = [row[0] for row in rows if (row == row[0]).all()]
    marks_tokens = whole[0] if whole else "pad" not in names or rows[0, 0]
    return "mask" if marks_tokens else "padding"


def _counts_up(example: Any) -> bool:
    return example is None or bool(np.isin(np.diff(example.astype(np.int64), axis=-1), (0, 1)).all())
