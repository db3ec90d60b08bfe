"""What a worker that runs graphs is given, and what it tells."""

from __future__ import annotations

from dataclasses import dataclass, field

from everyshape.protocol.tensor import Tensor
from everyshape.sources.base import ModelSpec

# The leaves of each of a graph's outputs: one for a tensor, any number for a sequence, none for an empty optional.
GraphOutputs = list[list[Tensor]]


@dataclass(frozen=True)
class ModuleToExport:
    """What a runtime that exports by itself is given in place of a file."""

    model: ModelSpec
    plain: bool
    opset: int | None


@dataclass(frozen=True)
class LoadReport:
    """What a runtime says of a graph that it has loaded. `skip` is why running it would show nothing."""

    notes: list[str] = field(default_factory=list)
    provider_share: float | None = None
    skip: str | None = None
