"""When two names mean the same tensor, as `present.0.key` and `past_key_values.layers[0].keys` do."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

# Stands for the values that matter to a finding, where none of them has a name.
SOME_VALUES = "some of the values that were drawn"

# Words that exporters and libraries add or drop without changing which tensor is meant.
_FILLER = frozenset(
    {
        "layers",
        "layer",
        "cache",
        "attention",
        "self",
        "past",
        "present",
        "presents",
        "decoder",
        "input",
        "output",
        "in",
        "out",
    }
)
_SYNONYMS = {"keys": "key", "values": "value", "cross": "encoder"}


def as_path(name: str) -> str:
    """A graph's name for an input as a plain word."""
    word = re.sub(r"\W+", "_", name).strip("_")
    return word if word[:1].isalpha() else f"input_{word}"


def match_names(theirs: Collection[str], ours: Collection[str]) -> dict[str, str]:
    """Our path for each of their names that matches exactly one. Stricter ways of matching are tried first."""
    matched: dict[str, str] = {}
    likenesses: list[Callable[[str], object]] = [str, _spelling, _meaning]
    for key, own_key in [*zip(likenesses, likenesses), (_spelling, _last_key)]:
        left = [name for name in theirs if name not in matched]
        keys = [key(name) for name in left]
        free: dict[object, list[str]] = {}
        for path in ours:
            if path not in matched.values():
                free.setdefault(own_key(path), []).append(path)
        for name, wanted in zip(left, keys):
            if wanted and len(free.get(wanted, ())) == 1 and keys.count(wanted) == 1:
                matched[name] = free[wanted][0]
    return matched


def _spelling(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+|\d+", name.lower()))


def _meaning(name: str) -> tuple[str, ...]:
    """The words that identify a tensor, sorted. Empty if only numbers are left, which the tracer assigns freely."""
    words = _spelling(re.sub(r"past_key_values|present_key_values", "past", name))
    meant = sorted(_SYNONYMS.get(word, word) for word in words if word not in _FILLER)
    return tuple(meant) if any(word.isalpha() for word in meant) else ()


def _last_key(path: str) -> tuple[str, ...]:
    return _spelling(path.rpartition(".")[2])
