"""What a worker that runs the model in eager torch is given, and what it tells."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from everyshape.protocol.place import Place
from everyshape.protocol.tensor import Tensors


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
    """What one call costs, in multiplications or their like.

    `precision` is as a graph's, and `is_finite` says whether the outputs are free of NaN.
    """

    work: float
    precision: str
    is_finite: bool


class ReferenceOutputs(NamedTuple):
    """A fresh model's outputs, and the attributes through which an earlier call would have changed them."""

    outputs: Tensors
    lost_state: tuple[str, ...] = ()
    # Whether the call left the model other than it was built.
    changed_it: bool = False
    # How many times it drew noise, for which it was given fixed numbers.
    draws: int = 0


# An error may be this many times the largest movement that rounding gave.
MARGIN = 4


class CoarseRounding(NamedTuple):
    """The rounding of a narrower type: each result moves by up to a `share` of itself.

    Where it `is_quantised`, only the results of products do, and by that share of their tensor's largest element.
    """

    share: float
    is_quantised: bool = False


class Perturbation(NamedTuple):
    """How one rerun rounds. Each result moves at random by `strength` times what rounding could do.

    One that `is_wide` computes each operator in a wider dtype. With a `tie_side`, a model that sorts gives each tie to
    the "first" or the "last" index, and nothing else moves. `coarse` replaces the rounding of the model's own types.
    `has_equal_values` says that the inputs were given zeros or repeats, whose roundings do not average out.
    """

    seed: int
    strength: int = 1
    is_wide: bool = False
    tie_side: str | None = None
    coarse: CoarseRounding | None = None
    has_equal_values: bool = False


def _schedule(count: int) -> tuple[Perturbation, ...]:
    # Most runtimes give a tie to one end, which chance would seldom hit among many.
    special = {1: Perturbation(1, tie_side="first"), 2: Perturbation(2, tie_side="last")}
    special |= {seed: Perturbation(seed, is_wide=True) for seed in (3, 18)}
    # Errors get a margin over the movement seen, and so must ties: every other late rerun moves further.
    special |= {seed: Perturbation(seed, strength=MARGIN) for seed in range(17, count, 2)}
    return tuple(special.get(seed, Perturbation(seed)) for seed in range(count))


# The reruns that a comparison may ask for, in order. Those from the fifth to the sixteenth are plain ones.
PERTURBATIONS = _schedule(64)
PLAIN_PERTURBATIONS = PERTURBATIONS[4:16]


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
    """A table that an input indexes, and the number of values for which it has a row.

    One that `overwrites` those rows has no one answer where an index repeats.
    """

    input: str
    size: int
    overwrites: bool = False


# In the key of a branch, this comes before the count of its turns in one call.
TURN = " #"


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
    is_equality: bool = False


@dataclass(frozen=True)
class DataReport:
    """What one call did with its inputs' values. `path` is a digest of the operators that ran.

    `sources` has the inputs from whose values each output is computed.
    """

    tests: dict[str, DataTest]
    lookups: list[Lookup]
    path: int
    sized_by_data: bool
    sources: Mapping[str, frozenset[str]]


class Fingerprint(NamedTuple):
    """A weight's name and size, and two sums that stay the same when it is transposed or reshaped."""

    name: str
    size: int
    total: float
    squares: float


def modes_in(arguments: Iterable[object], keywords: Mapping[str, object]) -> set[str]:
    """What picks another kernel in a call: a string such as 'circular', training, or an answer in float64."""
    options = {f"{name}={keywords.get(name)}" for name in ("training", "dtype")}
    strings = {given for given in arguments if isinstance(given, str)}
    return strings | (options & {"training=True", "dtype=torch.float64"})
