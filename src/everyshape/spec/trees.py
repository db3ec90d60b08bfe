"""Paths in a tree of inputs or outputs, such as `0`, `logits`, `aux.loss` and `hidden_states[3]`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from everyshape.spec.errors import InputError

# A name and up to 16 keys or indices. The limits keep bad input from making a huge or deep tree.
_INPUT_PATH = re.compile(r"[^\W\d]\w*(?:\.\w+|\[(?:0|[1-9][0-9]{0,3})\]){0,16}")


def is_within(path: str, container: str) -> bool:
    """Whether `path` is `container` itself, or something inside it."""
    return path == container or path.startswith((f"{container}.", f"{container}["))


def output_label(path: str) -> str:
    return f"output {path}" if path[:1].isdigit() else f"output {path!r}"


def unflatten(leaves: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that these paths spell: `views[0]` is an item of a list, and `batch.image` one of a dict."""
    root: dict[Any, Any] = {}
    for path, leaf in leaves.items():
        *parents, last = _keys(path)
        node = root
        for key in parents:
            node = node.setdefault(key, {})
        node[last] = [leaf]

    def build(node: Any) -> Any:
        if isinstance(node, list):
            return node[0]
        if 0 in node:
            return [build(node[index]) for index in range(len(node))]
        return {key: build(child) for key, child in node.items()}

    return {name: build(node) for name, node in root.items()}


def argument_names(paths: list[str]) -> list[str]:
    """A different Python name for each path. A plain name stays as it is."""
    return [path if path.isidentifier() else f"leaf{index}_" for index, path in enumerate(paths)]


def check_input_paths(paths: list[Any]) -> None:
    """Raises InputError unless the paths spell one tree of arguments, with no gap in any list."""
    children: dict[tuple[str | int, ...], set[str | int]] = {}
    for path in paths:
        if not isinstance(path, str) or not _INPUT_PATH.fullmatch(path):
            raise InputError(
                f"an input is named after an argument of forward, like x, views[0] or batch.image, and {path!r} "
                "cannot be one"
            )
        keys = _keys(path)
        for depth, key in enumerate(keys):
            children.setdefault(tuple(keys[:depth]), set()).add(key)
    for path in paths:
        keys = _keys(path)
        if tuple(keys) in children:
            raise InputError(f"input {path!r} is a tensor, and another input lies inside it: keep one")
        for depth, key in enumerate(keys):
            siblings = children[tuple(keys[:depth])]
            if isinstance(key, int) and siblings != set(range(len(siblings))):
                raise InputError(
                    f"input {path!r} is in a list, whose items must be [0], [1] and so on, with no gap"
                )


def _keys(path: str) -> list[str | int]:
    return [int(index) if index else name for index, name in re.findall(r"\[(\d+)\]|(\w+)", path)]
