"""Requests to a worker that exports a model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from everyshape.protocol.place import Place
from everyshape.protocol.request import Request
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.sources.subject import ModelSpec


class AxisRange(NamedTuple):
    """The sizes that an export assumes of one axis of an input. `high` is None where there is no bound."""

    input: str
    axis: int
    low: int
    high: int | None


@dataclass(frozen=True)
class Assumptions:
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


@dataclass(frozen=True)
class TryExporter(Request[None]):
    """Export one linear layer, to tell a broken exporter from a model that it cannot export."""


@dataclass(frozen=True)
class OpenExporter(Request[ExportCall]):
    """Build the model, to export it with these inputs. An `opset` of None is the exporter's default."""

    model: ModelSpec
    inputs: Tensors
    plain: bool
    opset: int | None
    threads: int


@dataclass(frozen=True)
class WriteGraph(Request[Assumptions]):
    """Export to `path`, perhaps without the exporter's optimiser, or with a stack trace on every node."""

    path: str
    optimize: bool = True
    with_sources: bool = False


@dataclass(frozen=True)
class Capture(Request[None]):
    """Capture the model as the exporter does, and stop before any translation to ONNX."""


@dataclass(frozen=True)
class RunCaptured(Request[list[Tensor]]):
    """Run the captured program."""

    inputs: Tensors


@dataclass(frozen=True)
class FindBrokenGuards(Request[list[Place]]):
    """Name the lines of the model behind the assumptions that these inputs break."""

    inputs: Tensors
