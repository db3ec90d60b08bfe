"""Requests to a worker that reads ONNX files."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from everyshape.protocol.place import Place
from everyshape.protocol.reference import Fingerprint
from everyshape.protocol.request import Request


class GraphInput(NamedTuple):
    """An input as a graph declares it. Each dim is a size, a name or None; `dims` is None for an unknown rank."""

    dtype: str
    dims: list[int | str | None] | None


@dataclass(frozen=True)
class GraphInfo:
    """What an ONNX file declares, whatever was asked of its exporter."""

    opset: int | None
    inputs: dict[str, GraphInput]
    outputs: list[str]
    exporter: str
    # The lowest and highest size of each of torch's symbols, from dynamo's metadata.
    bounds: dict[str, tuple[int, int | None]]
    # External data, relative to the graph's folder.
    data_files: list[str]
    digest: str


@dataclass(frozen=True)
class Node:
    """A top-level node. A branch or a loop has the `names` and `inputs` of the nodes inside it too."""

    names: list[str]
    inputs: list[str]
    outputs: list[str]
    place: Place


@dataclass(frozen=True)
class DescribeGraph(Request[GraphInfo]):
    """Read a file's declarations, and see that its external data is whole."""

    path: str


@dataclass(frozen=True)
class ListNodes(Request[list[Node]]):
    """List the top-level nodes in order."""

    path: str


@dataclass(frozen=True)
class ExposeValues(Request[None]):
    """Write to `to` a graph of the nodes at the indices `keep`, whose outputs are the values in `show`."""

    path: str
    to: str
    keep: list[int]
    show: list[str]


@dataclass(frozen=True)
class CheckGraph(Request[None]):
    """Run ONNX's own checker, or with the `shapes` of the inputs, its strict shape inference."""

    path: str
    shapes: dict[str, tuple[int, ...]] | None = None


@dataclass(frozen=True)
class FingerprintInitializers(Request[list[Fingerprint]]):
    """Describe the float weights in a file."""

    path: str
