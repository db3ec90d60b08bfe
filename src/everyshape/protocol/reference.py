"""Requests to a worker that runs the model in eager torch, as the reference."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from everyshape.protocol.place import Place
from everyshape.protocol.request import Request
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.sources.subject import ModelSpec


@dataclass(frozen=True)
class ModelFacts:
    """What is known of a model once it is built. `weights` is a digest.

    `follows_operators` says whether this torch lets each operator be watched and jittered.
    `captured_as` names it where it is no Python module, but a capture of one.
    """

    weights: str
    weight_bytes: int
    has_input_hook: bool
    follows_operators: bool = False
    captured_as: str | None = None


@dataclass(frozen=True)
class Survey:
    """What one call shows of a model.

    It is `plain` where an exporter can take it with no adapter, and `positional` where its arguments go by position.
    `constants` are the integers that its code mentions, and `numbers` all of the numbers there.
    With `has_example`, its arguments are those of an example call, with other tensors put in.
    """

    plain: bool
    positional: bool
    constants: list[int]
    numbers: list[float] = field(default_factory=list)
    has_example: bool = False


class Measure(NamedTuple):
    """What one call costs, in multiplications or their like, and a digest of the operators that ran.

    `precision` is as a graph's, and `is_finite` says whether the outputs are free of NaN.
    """

    work: float
    path: int
    precision: str
    is_finite: bool


class ReferenceOutputs(NamedTuple):
    """A fresh model's outputs, and the attributes through which an earlier call would have changed them."""

    outputs: Tensors
    lost_state: tuple[str, ...] = ()


# An error may be this many times the largest movement that rounding gave.
MARGIN = 4


class Rerun(NamedTuple):
    """The outputs under other rounding.

    `can_jump` says whether that reached an operator that is not continuous, and `orders` whether a sort gave
    indices of the shape of those that were preferred. `strength` is how many times rounding each result was moved.
    """

    outputs: Tensors
    can_jump: bool
    orders: bool
    strength: int = 1


class Lookup(NamedTuple):
    """A table that an input indexes, and the number of values for which it has a row."""

    input: str
    size: int


class DataTest(NamedTuple):
    """A place where the model looks at its inputs' values, the inputs that it depends on, and the `sides` seen.

    It is a `branch` in Python, a `number` that Python takes out, or an operator's `threshold`: then `bound` is
    what the values are compared with, and `margin` how far the largest lies above that.
    """

    kind: Literal["branch", "number", "threshold"]
    place: Place
    sources: list[str]
    bound: float | None
    sides: set[bool]
    margin: float | None


@dataclass(frozen=True)
class DataReport:
    """What one call did with its inputs' values. `path` is a digest of the operators that ran."""

    tests: dict[str, DataTest]
    lookups: list[Lookup]
    path: int
    sized_by_data: bool


class Fingerprint(NamedTuple):
    """A weight's name and size, and two sums that stay the same when it is transposed or reshaped."""

    name: str
    size: int
    total: float
    squares: float


@dataclass(frozen=True)
class OpenReference(Request[ModelFacts]):
    """Build the model."""

    model: ModelSpec
    threads: int


@dataclass(frozen=True)
class WriteMinimalCopy(Request[list[str]]):
    """Pickle a model with only what it reads at these `inputs`, the first being the example.

    The reply has the names under which the pickle holds any text.
    """

    model: ModelSpec
    inputs: list[Tensors]
    to: str
    threads: int


@dataclass(frozen=True)
class ApplyInputHook(Request[Tensors]):
    """Pass drawn inputs through the model's `make_inputs`."""

    inputs: Tensors
    sizes: dict[str, int]
    seed: int


@dataclass(frozen=True)
class SurveyModel(Request[Survey]):
    """Watch one call."""

    inputs: Tensors


@dataclass(frozen=True)
class ListFunctions(Request["dict[str, list[str]]"]):
    """Name the torch functions that one call uses, each with the modes that it was given."""

    inputs: Tensors


def modes_in(arguments: Iterable[object], keywords: Mapping[str, object]) -> set[str]:
    """What picks another kernel in a call: a string such as 'circular', training, or an answer in float64."""
    options = {f"{name}={keywords.get(name)}" for name in ("training", "dtype")}
    strings = {given for given in arguments if isinstance(given, str)}
    return strings | (options & {"training=True", "dtype=torch.float64"})


@dataclass(frozen=True)
class MeasureCall(Request[Measure]):
    """Count the work of one call."""

    inputs: Tensors


@dataclass(frozen=True)
class RunReference(Request[ReferenceOutputs]):
    """Compute the right answer. State is looked for by a call on the same inputs, or on those in `after`."""

    inputs: Tensors
    after: Tensors | None = None


@dataclass(frozen=True)
class RerunReference(Request[list[Rerun]]):
    """Compute the answer with other rounding, once for each seed. Ties go to the `preferred` indices if valid.

    With `one_pass`, a layer norm rounds as it does where its variance is the mean square less the squared mean.
    """

    inputs: Tensors
    seeds: list[int]
    preferred: list[Tensor]
    one_pass: bool = False


@dataclass(frozen=True)
class FollowData(Request["DataReport | None"]):
    """Follow the inputs' values through one call. The reply is None where that cannot be done."""

    inputs: Tensors


@dataclass(frozen=True)
class FingerprintWeights(Request[list[Fingerprint]]):
    """Describe the parameters that an export would hold unchanged."""
