"""What a worker reads from an ONNX file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from everyshape.protocol.place import Place
from everyshape.protocol.tensor import narrowest

# A smaller limit is more likely a fault that happens to equal some weight's size than a table of positions.
SHORTEST_TABLE = 32
# Optimum's callers set this input to true once they have a cache, whatever the sides then read.
OPTIMUMS_SWITCH = "use_cache_branch"
# A table may keep this many rows for padding, as RoBERTa's does.
_SPARE_ROWS = 2


class GraphInput(NamedTuple):
    """An input as a graph declares it. Each dim is a size, a name or None; `dims` is None for an unknown rank."""

    dtype: str
    dims: list[int | str | None] | None


class Compared(NamedTuple):
    """A number that a graph holds an input's values to. It is NaN or infinite where the graph tests for those."""

    bound: float
    is_equality: bool


class Side(NamedTuple):
    """The inputs that one side of a merged graph `reads`, and the outputs that it fills with empty `placeholders`."""

    reads: frozenset[str]
    placeholders: frozenset[str]


class Switch(NamedTuple):
    """The bool input that chooses between the two `sides` of a merged graph, of which the first is for false."""

    name: str
    sides: tuple[Side, Side]


@dataclass(frozen=True)
class Artifact:
    """An ONNX file and its facts. Those about nodes and weights cover its branches, loops and local functions."""

    path: str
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
    # For each output, which of float16, bfloat16 and int8 the nodes on the way to it compute with.
    narrow: dict[str, frozenset[str]] = field(default_factory=dict)
    # The values that each statically quantised input can hold.
    calibrated: dict[str, tuple[float, float]] = field(default_factory=dict)
    # Whether rounding can decide a shape.
    is_sized_by_data: bool = False
    operators: frozenset[str] = frozenset()
    random_nodes: list[str] = field(default_factory=list)
    # The number of its weights, the sizes of their axes, and the rows of the table that each input indexes.
    weight_count: int = 0
    weight_sizes: frozenset[int] = frozenset()
    tables: dict[str, int] = field(default_factory=dict)
    # The inputs from whose values each output is computed.
    sources: dict[str, frozenset[str]] = field(default_factory=dict)
    # The same for the condition of each If that depends on values, and what each input is compared with.
    conditions: dict[str, frozenset[str]] = field(default_factory=dict)
    compared: dict[str, list[Compared]] = field(default_factory=dict)
    switch: Switch | None = None

    @property
    def precision(self) -> str:
        """The narrowest kind of number on the way to any output."""
        return narrowest({kind for kinds in self.narrow.values() for kind in kinds})

    @property
    def has_halves(self) -> bool:
        return any(kinds - {"int8"} for kinds in self.narrow.values())

    @property
    def breaks_ties(self) -> bool:
        """Whether it picks among equal values, so that another valid pick gives quite another output."""
        return not self.operators.isdisjoint(("TopK", "ArgMax", "ArgMin", "NonMaxSuppression", "Unique"))

    @property
    def table_lengths(self) -> frozenset[int]:
        """The lengths that it would end at, if one of its weights were a table of positions."""
        lengths = (size - spare for size in self.weight_sizes for spare in range(_SPARE_ROWS + 1))
        return frozenset(length for length in lengths if length >= SHORTEST_TABLE)


@dataclass(frozen=True)
class Node:
    """A top-level node. A branch or a loop has the `names` and `inputs` of the nodes inside it too."""

    names: list[str]
    inputs: list[str]
    outputs: list[str]
    place: Place


class WideNode(NamedTuple):
    """A node of a float32 graph that can be kept in its narrow one, and the number of `weights` that this widens."""

    name: str
    place: Place
    weights: int


class Kept(NamedTuple):
    """What stays float32 in a narrow graph: some `nodes`, and the inputs and outputs in `interface`."""

    nodes: tuple[str, ...] = ()
    interface: tuple[str, ...] = ()


def force_name(condition: str) -> str:
    """The input that turns a condition round, in a graph whose branches are watched."""
    return f"everyshape/forced/{condition}"
