"""Requests to a worker that reads ONNX files."""

from __future__ import annotations

from dataclasses import dataclass, field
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
    # The dims and the dtype that it declares for each output.
    output_dims: dict[str, list[int | str | None] | None] = field(default_factory=dict)
    output_dtypes: dict[str, str] = field(default_factory=dict)
    # The narrowest kind of number that it computes with: float32 (or wider), float16, bfloat16 or int8.
    precision: str = "float32"
    operators: frozenset[str] = frozenset()
    random_nodes: list[str] = field(default_factory=list)
    # The number of its weights, the sizes of their axes, and the rows of the table that each input indexes.
    weight_count: int = 0
    weight_sizes: frozenset[int] = frozenset()
    tables: dict[str, int] = field(default_factory=dict)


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
class FixRandomness(Request[None]):
    """Rewrite a file in place, with a fixed pattern for what each random node draws."""

    path: str


@dataclass(frozen=True)
class AddJitter(Request[None]):
    """Write to `to` a graph that moves each result that rounds by as much as rounding could, anew at each run."""

    path: str
    to: str


@dataclass(frozen=True)
class SaveGraph(Request[None]):
    """Write a graph to `to` with its weights inside, or where they are too large, in `to` + ".data".

    To stand in for the file `like`, it gets that file's metadata, and its weights are stored in the same way.
    """

    path: str
    to: str
    like: str | None = None


@dataclass(frozen=True)
class StripNotes(Request[None]):
    """Write to `to` a graph without its doc strings and metadata. Its external data stays where it is."""

    path: str
    to: str


@dataclass(frozen=True)
class WriteProbe(Request[None]):
    """Write a graph that every runtime can run: a convolution and a matrix product of `x`, of shape (1, 1, 2, 2)."""

    to: str
    opset: int = 11


@dataclass(frozen=True)
class DeclareOldestIr(Request["int | None"]):
    """Write to `to` the graph under the oldest IR version that its opset allows. The reply is that, if it is older."""

    path: str
    to: str


@dataclass(frozen=True)
class FingerprintInitializers(Request[list[Fingerprint]]):
    """Describe the float weights in a file."""

    path: str
