"""What a worker that exports a model tells of its export."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple


class AxisRange(NamedTuple):
    """The sizes that an export assumes of one axis of an input. `high` is None where there is no bound."""

    input: str
    axis: int
    low: int
    high: int | None


@dataclass(frozen=True)
class SizeGuards:
    """What an export assumed of the sizes: their ranges, its guards in the spec language, and their numbers."""

    ranges: list[AxisRange] | None = None
    guards: list[str] = field(default_factory=list)
    constants: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class ExportCall:
    """The call that an exporter will make. `arguments` declares the dynamic axes, as source for a reproducer."""

    opset: int
    arguments: str
    weights: str
