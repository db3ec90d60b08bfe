"""What a worker sees when it watches a model run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from everyshape.protocol.place import Place
from everyshape.protocol.tensor import Tensor


class Step(NamedTuple):
    """One value that a torch operation gave. It `reads` earlier steps, and is `data` unless made of sizes alone."""

    name: str
    place: Place
    reads: list[int]
    data: bool
    value: Tensor


@dataclass(frozen=True)
class Recording:
    """The steps of one call in order, and for each output the step that it `ends` in."""

    steps: list[Step]
    ends: list[int | None]
    outputs: list[Tensor]


class Conversion(NamedTuple):
    """A size or a value that Python took out of a tensor."""

    place: Place
    value: object


@dataclass(frozen=True)
class ConversionLog:
    """The conversions of one call, under keys that name the same occasion at another shape."""

    taken: dict[str, Conversion]
    outputs: list[Tensor]
