"""The verdict on one cell. docs/results.md describes the format."""

import dataclasses
import functools
import math
import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec
from typing_extensions import NotRequired, TypedDict

from everyshape.spec.case import ORIGINAL
from everyshape.spec.domain import format_sizes
from everyshape.spec.errors import InputError
from everyshape.spec.runtime_names import DEFAULT_RUNTIME, Deployment, split_runtime

SCHEMA = 1
EAGER = "eager"
# In place of a version of torch, for a graph that is checked without any.
NO_TORCH = "none"
# msgspec quotes the value that it refuses, which may be of any length.
_LONGEST_ERROR = 200
# How the TorchScript exporter and dynamo say that they lack an operator.
_LACKING = re.compile(
    r"(?:Exporting the operator|failed on an operator with unrecognized namespace) '?([\w:]+)"
    r"|No ONNX function found for <?(?:OpOverload\(op=')?([\w.]+)"
)

Status = Literal["pass", "fail", "mismatch", "skip", "invalid", "inconclusive"]
Stage = Literal["export", "tool", "load", "run"]
Layer = Literal[
    "capture",
    "translation",
    "graph-optimizer",
    "runtime-optimizer",
    "runtime",
    "file",
    "names",
    "later-step",
    "unknown",
]


class Target(NamedTuple):
    """Where a model is sent: a torch, an exporter and opset, and a runtime with any version and tools before it."""

    torch: str
    # None for a graph that the user exported.
    exporter: str | None
    opset: int | None
    runtime: str
    # The tools that the graph goes through before the runtime gets it, in order.
    after: tuple[str, ...] = ()

    def __str__(self) -> str:
        torch = "" if self.torch == NO_TORCH else f"torch {self.torch}, "
        after = f" after {' then '.join(self.after)}," if self.after else ""
        return f"{torch}{self.export}{after} on {self.runtime}"

    def as_fields(self) -> dict[str, Any]:
        """The fields of a result that name this target."""
        return {**self._asdict(), "after": list(self.after)}

    @property
    def deployment(self) -> Deployment:
        return Deployment(self.runtime, self.after)

    @property
    def export(self) -> str:
        return (self.exporter or "file") + (f"@{self.opset}" if self.opset else "")

    @property
    def runtime_version(self) -> str | None:
        """The version after the @ in the runtime's name. A result's `versions` has the one that really ran."""
        return split_runtime(self.runtime)[1]

    def order(self) -> tuple[Any, ...]:
        """A sort key: old torch first, the default runtime before others, and TorchScript before dynamo."""
        return _order(self)


@functools.cache
def _order(target: Target) -> tuple[Any, ...]:
    kind, pinned = split_runtime(target.runtime)
    runtime = target.after, kind != DEFAULT_RUNTIME, kind, numbers_in(pinned or ""), target.runtime
    export = target.exporter != "torchscript", target.exporter or "", target.opset or 0
    # A torch with no number, such as "latest", comes last.
    return numbers_in(target.torch) or [math.inf], target.torch, runtime, *export


def numbers_in(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d{1,9}", version)]


class Key(NamedTuple):
    """The name of a cell."""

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
    """What makes the inputs at a counterexample again, beside its sizes."""

    seed: int
    masks: dict[str, list[str]]
    values: dict[str, list[str]]


class Coverage(TypedDict):
    """What a pass covered: the classes of `values`, each output's number of `informative` inputs, and the rest."""

    values: list[str]
    informative: dict[str, int]
    uncompared: list[str]


class Caveat(TypedDict):
    """A difference at a class of extreme `values`, which leaves the verdict as it is."""

    values: str
    message: str
    counterexample: dict[str, int]
    replay: Replay


class Precision(TypedDict):
    """How near a graph of a narrower `kind` came: its worst relative L2 `error` and the shape that it was `at`,
    the lowest `cosine` of a row, and the share of rows and integers on which the `top1` choice agrees."""

    kind: str
    error: float
    at: dict[str, int]
    cosine: float
    top1: float | None
    # For int8: the largest relative change of a row between a batch and a run alone.
    batch_mates: NotRequired[float]


class Difference(TypedDict):
    """The output that is wrong, its largest error, and the error that was allowed there."""

    output: str
    error: float | None
    allowed: float | None


class OtherFailure(TypedDict):
    """The smallest example of a failure that is not the verdict's, and the number of `shapes` that had it."""

    status: Status
    message: str
    counterexample: dict[str, int]
    shapes: NotRequired[int]


class Blame(TypedDict):
    """The layer that brought a fault in, and the place where it starts."""

    layer: Layer
    node: str | None
    module: str | None
    file: str | None
    line: int | None
    # The tool behind a `later-step`, where everyshape ran it.
    step: NotRequired[str]


class Assumption(TypedDict):
    """A fact about the inputs that everyshape inferred, and the `ground` that it rests on."""

    fact: str
    ground: Literal["declared", "graph", "experiment", "guess"]


class Reach(TypedDict):
    """For one dim: the largest size at which values agreed in a real `run`, and the largest that was `traced` dry."""

    run: int | None
    traced: int | None
    # Where the dim is known to end, and why.
    end: NotRequired[int]
    why: NotRequired[str]
    # The sizes at which the model takes another path, of which both sides agreed.
    edges: NotRequired[list[int]]
    # For a finding that shows only beyond some size: the last one that is right.
    ceiling: NotRequired[int]


class FailureMap(TypedDict):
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


class Cost(TypedDict):
    """The best time of a call at the export shape and the size of the file, beside those of the faulty graph."""

    seconds: float | None
    seconds_before: float | None
    bytes: int | None
    bytes_before: int | None


class Verification(TypedDict):
    """The fresh search that a graph passed."""

    target: str
    seed: int
    shapes: Shapes
    caveats: list[Caveat]


class KeptNode(TypedDict):
    """A node that stays float32, and the line of the model that it comes from."""

    name: str
    operator: str | None
    file: str | None
    line: int | None


class Narrow(TypedDict):
    """The nodes that a repair of precision has `kept`, and the shares that stay of its narrow `kind`."""

    kind: str
    kept: list[KeptNode]
    weights: float | None
    multiplications: float | None


class Repair(TypedDict):
    """What `fix` made of a result, and the `remedies` in words."""

    status: Literal["repaired", "guarded", "unchanged", "none"]
    remedies: list[str]
    # Why there is no graph.
    reason: NotRequired[str]
    # Whether the time ended before every remedy was tried.
    out_of_time: NotRequired[bool]
    # The condition on sizes outside which the graph raises.
    guard: NotRequired[str | None]
    # The Python source that makes the graph.
    lines: NotRequired[str]
    narrow: NotRequired[Narrow]
    verified: NotRequired[Verification]
    cost: NotRequired[Cost]


class FailedCall(TypedDict):
    """A call of an operator that does not pass."""

    call: str
    verdict: str


class Calls(TypedDict):
    """The calls behind the verdict on an operator of the atlas, or the parts of an architecture."""

    tried: int
    # Where the calls ran one by one: how many passed, the one that the result shows, and the others that fail.
    passed: NotRequired[int]
    shown: NotRequired[str]
    others: NotRequired[list[FailedCall]]


@dataclass(frozen=True)
class Result:
    """The verdict on one cell, with its evidence and diagnosis. docs/results.md describes each field."""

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
    region: FailureMap | None = None
    # Each input's dims as the graph declares them: a size, a name, or None.
    graph_dims: dict[str, list[int | str | None]] | None = None
    notes: list[str] = field(default_factory=list)
    provider_share: float | None = None
    # The machine may be the cause: a time-out, a kill for memory, or a stack or device that is missing.
    transient: bool = False
    versions: dict[str, str] = field(default_factory=dict)
    # A folder on the machine that ran the cell. It is never stored in a record.
    reproducer: str | None = None
    # Whether it was read from the cache. That too is left out of a record.
    cached: bool = field(default=False, compare=False)
    coverage: Coverage | None = None
    caveats: list[Caveat] = field(default_factory=list)
    # For a finding that depends on values: what about them matters, and the simplest that fail.
    values: str | None = None
    simplest_values: str | None = None
    # The torch operation whose result is the first that is wrong.
    operation: str | None = None
    # What the outputs were compared with, where that is not eager torch.
    reference: str | None = None
    # The flags that say what was inferred of the inputs.
    inferred: list[str] = field(default_factory=list)
    # What each name of the graph stands for, where it differs from ours.
    binding: dict[str, str] | None = None
    precision: Precision | None = None
    repair: Repair | None = None
    calls: Calls | None = None
    # The tools that the graph went through before the runtime got it, in order.
    after: list[str] = field(default_factory=list)
    # The system, the processor's family and its widest vector instructions, such as "linux x86_64 avx2".
    platform: str | None = None
    # The user's file that holds the graph.
    file: str | None = None
    # Whether Ctrl-C cut the work on it short.
    unfinished: bool = False
    # What was inferred of the inputs. A case of the registry declares everything, and has none.
    assumptions: list[Assumption] = field(default_factory=list)
    reach: dict[str, Reach] = field(default_factory=dict)
    # The passing shape that is large in the most dims at once, where far sizes were searched.
    largest: dict[str, int] | None = None
    # The failing shape that is nearest to the example, or is a common one, where that is not the counterexample.
    nearest_failure: dict[str, int] | None = None
    # Where only degenerate sizes fail: each failing shape has one of these dims at or below its size here.
    only_up_to: dict[str, int] | None = None
    # Whether the time for the diagnosis ended before its experiments did.
    diagnosis_out_of_time: bool = False
    # For an entry of the zoo: the code that made the graph.
    script: str | None = None

    @functools.cached_property
    def target(self) -> Target:
        return Target(self.torch, self.exporter, self.opset, self.runtime, tuple(self.after))

    @property
    def key(self) -> Key:
        return Key(self.case, self.variant, self.target)

    @property
    def is_finding(self) -> bool:
        return self.status in ("fail", "mismatch")

    @property
    def has_torch_model(self) -> bool:
        return self.torch != NO_TORCH

    @property
    def is_firm(self) -> bool:
        """Whether it is a verdict on the export, which a skip, a time-out, a memory kill or Ctrl-C does not give."""
        return self.status != "skip" and not (self.transient or self.unfinished)

    @property
    def verdict(self) -> str:
        """What is compared with the record: "pass", "mismatch", "fail at export" and so on."""
        return f"{self.status} at {self.stage}" if self.stage else self.status

    @property
    def unsupported(self) -> str | None:
        """The operator that the exporter says it lacks, where that is why the export failed."""
        found = _LACKING.search(self.message or "") if self.stage == "export" else None
        return found and (found[1] or found[2])

    @property
    def is_too_new(self) -> bool:
        """Whether the runtime refused the file's format, which says nothing of the model."""
        return self.stage == "load" and "Unsupported model IR version" in (self.message or "")

    @property
    def is_crash(self) -> bool:
        return self.status == "fail" and " crashed with " in (self.message or "")

    @property
    def lacks_its_operator(self) -> bool:
        """Whether it is of an atlas operator that the exporter does not have, which is shown apart from faults."""
        return bool(self.calls and self.unsupported)

    @property
    def outcome(self) -> str:
        """The verdict, with an operator that is missing told apart from a fault."""
        return "unsupported" if self.unsupported else self.verdict

    def describe(self) -> str:
        """One line: the verdict, the smallest shape and the reason."""
        where = "" if self.counterexample is None else f" with {format_sizes(self.counterexample)}"
        return f"{self.verdict}{where}" + (f": {self.message}" if self.message else "")

    def to_json(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}

    @classmethod
    def from_json(cls, data: object) -> "Result":
        """The result in a JSON object. Raises InputError. Keys that this release does not know are passed over."""
        try:
            return msgspec.convert(data, cls)
        except msgspec.ValidationError as error:
            raise InputError(f"a result is not valid: {error!s:.{_LONGEST_ERROR}}") from None
