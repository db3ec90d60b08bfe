"""Requests to a worker that watches the model run, step by step."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from everyshape.protocol.place import Place
from everyshape.protocol.request import Request
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.sources.subject import ModelSpec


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


@dataclass(frozen=True)
class OpenWatcher(Request[None]):
    """Build the model."""

    model: ModelSpec
    threads: int


@dataclass(frozen=True)
class WatchOperations(Request[Recording]):
    """Record every operation. Under the tracer, arithmetic on sizes shows too."""

    inputs: Tensors
    traced: bool


@dataclass(frozen=True)
class WatchConversions(Request[ConversionLog]):
    """Record every conversion. Those whose key is in `frozen` get that value instead."""

    inputs: Tensors
    frozen: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class WatchBranches(Request[list[str]]):
    """Spell out the tests on sizes that a call branches on, given the size of each dynamic axis."""

    inputs: Tensors
    axes: dict[str, int]
