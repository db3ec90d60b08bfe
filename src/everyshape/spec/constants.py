"""The arguments of `forward` that are no tensors."""

from __future__ import annotations

from typing import Any

from everyshape.spec.errors import InputError

_MAX_NESTING = 32


def plain_constant(value: Any, depth: int = 0) -> Any:
    """The same value in Python's own types, which every worker has. A tuple stays a tuple. Raises InputError."""
    if value is None or isinstance(value, bool):
        return value
    if depth < _MAX_NESTING:
        if isinstance(value, str):
            return str.__str__(value)
        for number in (int, float):
            if isinstance(value, number):
                return number(value)
        for sequence in (tuple, list):
            if isinstance(value, sequence):
                return sequence(plain_constant(item, depth + 1) for item in value)
        if isinstance(value, dict):
            return {plain_constant(k, depth + 1): plain_constant(v, depth + 1) for k, v in value.items()}
    raise InputError(
        f"constants= may hold only numbers, strings, booleans, None, tuples, lists and dicts, {_MAX_NESTING} deep"
    )
