"""The verdict on one cell. docs/results.md describes the format."""

import dataclasses
import re
import types
import typing
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict

from everyshape.spec.case import ORIGINAL
from everyshape.spec.domain import format_sizes
from everyshape.spec.errors import InputError

SCHEMA = 1

Status = Literal["pass", "fail", "mismatch", "skip", "invalid"]
Stage = Literal["export", "load", "run"]
Layer = Literal["capture", "translation", "graph-optimizer", "runtime-optimizer", "runtime", "unknown"]


class Target(NamedTuple):
    torch: str
    # None for a graph that the user exported.
    exporter: str | None
    opset: int | None
    runtime: str

    def __str__(self) -> str:
        return f"torch {self.torch}, {self.export} on {self.runtime}"

    @property
    def export(self) -> str:
        return (self.exporter or "file") + (f"@{self.opset}" if self.opset else "")

    def order(self) -> tuple[Any, ...]:
        """Old torch first, TorchScript before dynamo, and ort-cpu before other runtimes."""
        version = [int(part) for part in re.findall(r"\d{1,9}", self.torch)] or [10**9]
        runtime = (self.runtime != "ort-cpu", self.runtime)
        return (
            version,
            self.torch,
            runtime,
            self.exporter != "torchscript",
            self.exporter or "",
            self.opset or 0,
        )


class Key(NamedTuple):
    case: str
    variant: str
    target: Target

    def __str__(self) -> str:
        return f"{self.case}{'' if self.variant == ORIGINAL else f' ({self.variant})'}: {self.target}"

    def order(self) -> tuple[Any, ...]:
        return self.case, self.variant != ORIGINAL, self.variant, self.target.order()


class Shapes(TypedDict, total=False):
    """Counts of distinct shapes. `run` leaves out those that eager `rejected` and those `untried`."""

    run: int
    failed: int
    rejected: int
    exhaustive: bool
    untried: int
    # Sets of inputs that Hypothesis drew, and elements left out as ties.
    generated: int
    ties: int


class Replay(TypedDict, total=False):
    seed: int
    masks: dict[str, list[str]]


class Difference(TypedDict):
    output: str
    error: float | None
    allowed: float | None


class OtherFailure(TypedDict):
    status: Status
    message: str
    counterexample: dict[str, int]


class Blame(TypedDict):
    layer: Layer
    node: str | None
    module: str | None
    file: str | None
    line: int | None


class Region(TypedDict):
    """A slice through the counterexample. Each row has a character per size in `xs`, and stands for one in `ys`.

    "." passes, "x" mismatches, "!" raises, "-" is outside the domain or rejected by eager, " " was not tried.
    With one dim, `y` is None, `ys` is empty and there is one row. `fixed` has the sizes of the other dims.
    """

    x: str
    xs: list[int]
    y: str | None
    ys: list[int]
    rows: list[str]
    fixed: dict[str, int]


@dataclass(frozen=True)
class Result:
    case: str
    variant: str
    torch: str
    exporter: str | None
    opset: int | None
    runtime: str
    status: Status
    stage: Stage | None = None
    message: str | None = None
    counterexample: dict[str, int] | None = None
    shapes: Shapes | None = None
    condition: str | None = None
    blame: Blame | None = None
    replay: Replay | None = None
    example: dict[str, int] | None = None
    nearest_pass: dict[str, int] | None = None
    difference: Difference | None = None
    other_failures: list[OtherFailure] = field(default_factory=list)
    # Given where no condition fits.
    failing_sizes: list[dict[str, int]] = field(default_factory=list)
    region: Region | None = None
    # Each input's dims as the graph declares them: a size, a name, or None.
    graph_dims: dict[str, list[int | str | None]] | None = None
    notes: list[str] = field(default_factory=list)
    provider_share: float | None = None
    # The machine may be the cause: a time-out, a kill for memory, or a stack or device that is missing.
    transient: bool = False
    versions: dict[str, str] = field(default_factory=dict)
    # A folder on the machine that ran the cell. It is never stored in a record.
    reproducer: str | None = None

    @property
    def target(self) -> Target:
        return Target(self.torch, self.exporter, self.opset, self.runtime)

    @property
    def key(self) -> Key:
        return Key(self.case, self.variant, self.target)

    @property
    def is_finding(self) -> bool:
        return self.status in ("fail", "mismatch")

    @property
    def verdict(self) -> str:
        """All that a run is held to: "pass", "mismatch", "fail at export" and so on."""
        return f"{self.status} at {self.stage}" if self.stage else self.status

    def describe(self) -> str:
        """One line: the verdict, the smallest shape and the reason."""
        where = "" if self.counterexample is None else f" with {format_sizes(self.counterexample)}"
        return f"{self.verdict}{where}" + (f": {self.message}" if self.message else "")

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _TYPES}

    @classmethod
    def from_json(cls, data: object) -> "Result":
        """Raises InputError. Keys that this release does not know are passed over."""
        if not isinstance(data, dict):
            raise InputError("a result must be a JSON object")
        for name in _REQUIRED:
            if name not in data:
                raise InputError(f"a result has no {name!r}")
        known = {name: value for name, value in data.items() if name in _TYPES}
        for name, value in known.items():
            if not _CHECKS[name](value):
                raise InputError(f"{name!r} of a result cannot be {value!r:.80}")
        return cls(**known)


def _check_for(kind: Any) -> typing.Callable[[Any], bool]:
    """A test of whether a JSON value has this annotated type."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return lambda value: value in arguments
    if typing.is_typeddict(kind):
        checks = {name: _check_for(item) for name, item in typing.get_type_hints(kind).items()}
        return lambda value: (
            isinstance(value, dict)
            and kind.__required_keys__ <= value.keys()
            and all(checks[name](item) for name, item in value.items() if name in checks)
        )
    inner = [_check_for(argument) for argument in arguments]
    if origin in (typing.Union, types.UnionType):
        return lambda value: any(check(value) for check in inner)
    if origin is list:
        return lambda value: isinstance(value, list) and all(map(inner[0], value))
    if origin is dict:
        return lambda value: isinstance(value, dict) and all(map(inner[1], value.values()))
    return lambda value: type(value) is kind or (kind is float and type(value) is int)


_TYPES = typing.get_type_hints(Result)
_CHECKS = {name: _check_for(kind) for name, kind in _TYPES.items()}
_REQUIRED = [
    part.name
    for part in dataclasses.fields(Result)
    if part.default is part.default_factory is dataclasses.MISSING
]
