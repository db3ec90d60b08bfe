"""What a run without values shows of a model or a graph, at sizes that may be far too large to run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Union

from everyshape.protocol.place import Place
from everyshape.protocol.tensor import Tensor

# Multiplications in a matrix product that take as long as writing one element, and as calling one operator.
ELEMENT_WORK, CALL_WORK = 24, 200_000
# The same for drawing one element of an input, or for comparing one of an output, and sending it between processes.
TRANSFER_WORK = 200
# Models branch on masks, lengths and whatever is made from sizes, so those keep their values up to this many elements.
MOST_KNOWN_ELEMENTS = 2**18


def transfer_work(tensors: Iterable[Tensor]) -> float:
    return TRANSFER_WORK * float(sum(tensor.array.size for tensor in tensors))


class Blank(NamedTuple):
    """A tensor without values."""

    dtype: str
    shape: tuple[int, ...]


DryInputs = dict[str, Union[Tensor, Blank]]


@dataclass(frozen=True)
class DryRun:
    """One such run. It `is_whole` where it reached the end and could count all of the work.

    `path` has how often each line of a model ran, or which way each node of a graph that tests a size went.
    `shapes` has the outputs whose shapes do not depend on data. `largest` is the bytes of the largest tensor.
    """

    path: dict[Place, int] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    work: float = 0.0
    largest: int = 0
    is_whole: bool = False
    error: str | None = None
    # Whether the model's own code raised that error, as against torch, which may only be lacking the values.
    is_refusal: bool = False
    # Whether it reads past the end of a constant table, at positions that come from sizes.
    ends_a_table: bool = False
    # The sizes over which each convolution or pooling of a graph slides its window.
    windows: tuple[tuple[int | None, ...], ...] = ()
    # Whether something depends on data, for which the example is needed and was not given.
    needs_example: bool = False
    # Of a graph's multiplications in products, the share on 16-bit or quantised numbers.
    narrow_share: float | None = None


class SizeTest(NamedTuple):
    """A condition on the dims that held where the model branched on it, in the spec language."""

    condition: str
    place: Place
