"""The names of runtimes: a kind, and after an @ the version that was asked for."""

from __future__ import annotations

DEFAULT_RUNTIME = "ort-cpu"


def split_runtime(name: str) -> tuple[str, str | None]:
    """The kind and the version in a name. The version is None where whichever is at hand is meant."""
    kind, at, version = name.partition("@")
    return kind, version if at else None
