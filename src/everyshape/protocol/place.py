"""A place in a model."""

from __future__ import annotations

from typing import NamedTuple


class Place(NamedTuple):
    """Where in a model something happened: the graph's operator, the module's path, and a line of code."""

    node: str | None = None
    module: str | None = None
    file: str | None = None
    line: int | None = None

    @classmethod
    def at(cls, line: tuple[str, int] | None, module: str | None = None, node: str | None = None) -> Place:
        return cls(node, module, *(line or ()))
