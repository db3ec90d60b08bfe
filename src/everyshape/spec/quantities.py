"""Durations, amounts of memory and lists, as people type them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from everyshape.spec.errors import InputError

_SECONDS = {"": 1, "s": 1, "sec": 1, "seconds": 1, "ms": 0.001, "m": 60, "min": 60, "minutes": 60, "h": 3600}
_BYTES = {
    "": 1,
    **{letter + end: 1024**power for power, letter in enumerate("kmgt", 1) for end in ("", "b", "ib")},
}


def seconds(given: str | float) -> float:
    return _quantity(given, _SECONDS, "a duration such as 90, 60s or 5m")


def byte_count(given: str | int) -> int:
    return int(_quantity(given, _BYTES, "an amount of memory such as 500M or 4G"))


def split_commas(words: Iterable[str] | None) -> list[str]:
    """The items of a repeatable, comma-separated option, each once."""
    return list(
        dict.fromkeys(item.strip() for word in words or () for item in word.split(",") if item.strip())
    )


def whole_number(text: str, meaning: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,18}\s*", text):
        raise InputError(f"{meaning} must be a whole number, not {text!r}")
    return int(text)


def _quantity(given: str | float, units: Mapping[str, float], example: str) -> float:
    if isinstance(given, (int, float)):
        return given
    match = re.fullmatch(r"\s*([0-9]{1,18}\.?[0-9]*|\.[0-9]+)\s*([a-z]*)\s*", str(given).lower())
    if not match or match[2] not in units:
        raise InputError(f"cannot read {given!r}: write {example}")
    return float(match[1]) * units[match[2]]
