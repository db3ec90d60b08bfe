"""What has been tried so far, how it came out, and when two failures are the same one."""

import contextlib
import functools
import itertools
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from everyshape.search.cost import WorkEstimate
from everyshape.search.probe import Probe, Shape
from everyshape.search.recipes import Values
from everyshape.spec.signature import Signature

_NODE = re.compile(r"Name:'([^']*)'|\bnode \(([^()]*)\)|with (?:friendly )?name '([^']*)'")
_NUMBERS = re.compile(r"-?\d[\d.]*(?:e[-+]?\d+)?(?:\s*[,x]?\s*-?\d[\d.]*)*|(?<=[\[{(])(?=[\]})])")

Kind = Literal["pass", "mismatch", "error", "crash", "rejected", "untried"]
FAILURES: tuple[Kind, ...] = ("mismatch", "error", "crash")
# Probes offered in one batch. More save round trips to the workers, and waste more work when a phase ends early.
MOST_OFFERED = 128
# An error below this many times its allowance may pass with other values.
_MARGINAL_FACTOR = 2
# A rerun of the reference with other rounding takes about as long as this many plain runs of both sides.
RUNS_IN_A_RERUN = 2


class FailureId(NamedTuple):
    """The identity of a failure: its kind, the node or output where it shows, and its message without numbers.

    Shrinking keeps it, and a result has the smallest example of each.
    """

    kind: str
    where: str | None
    gist: str


def identify_error(kind: str, message: str) -> FailureId:
    node = _NODE.search(message)
    return FailureId(kind, node and "".join(filter(None, node.groups())), _NUMBERS.sub("N", message))


@dataclass(frozen=True)
class Outcome:
    """How one probe came out. It is `rejected` where the reference raised, and `untried` where nothing was compared."""

    kind: Kind
    message: str = ""
    output: str | None = None
    error: float | None = None
    allowed: float | None = None
    # What about the output is wrong, such as its shape.
    aspect: str = ""
    # Whether the error is tiny beside the output, though beyond its noise.
    slight: bool = False
    ties: int = 0
    # The outputs that did not vary, each with its one value, or None where it had no finite one.
    constants: tuple[tuple[str, float | None], ...] = ()
    # Nothing more can be tried after this, as after a time-out.
    final: bool = False
    # Whether it is untried because this machine lacks the memory or the time.
    is_too_large: bool = False
    # How near a graph of reduced precision came, as a `compare.closeness.Closeness`.
    closeness: Any = None
    # What is left to rule out before a mismatch stands, as in a `compare.rule.Comparison`.
    recurrences: int = 0
    may_be_float32s: bool = False
    # Whether it is of the second run, which rounds as the graph will where it is served.
    is_second: bool = False
    # How often the reference was run again to tell this from rounding.
    reruns: int = field(default=0, compare=False)

    @property
    def failed(self) -> bool:
        return self.kind in FAILURES

    @property
    def is_marginal(self) -> bool:
        """Whether the error is barely beyond its noise, so that other values at the same shape may well pass."""
        return (
            self.error is not None
            and self.allowed is not None
            and self.error < _MARGINAL_FACTOR * self.allowed
        )

    @functools.cached_property
    def failure(self) -> FailureId | None:
        """The identity of the failure, if it is one."""
        if self.kind == "mismatch":
            return FailureId(self.kind, self.output, self.aspect)
        return identify_error(self.kind, self.message) if self.failed else None


class Stopped(Exception):
    """The time or the work that was allowed is used up, or the runtime is gone."""


class Trials:
    """The probes that were tried, each once, and their outcomes. Call it with a probe to get its outcome.

    `attempt` is given some probes, and returns the outcomes of the first one or more of them. `domain` is where
    a failure is followed: the signature's, until one lies beyond that.
    """

    def __init__(
        self,
        signature: Signature,
        attempt: Callable[[Sequence[Probe]], Sequence[Outcome]],
        estimate: WorkEstimate | None = None,
    ) -> None:
        self.signature, self.domain = signature, signature.domain
        self.estimate, self._work_left = estimate or WorkEstimate(signature), math.inf
        self.outcomes: dict[Probe, Outcome] = {}
        self.deadline: float | None = None
        self.ended = self.ran_out_of_time = self._counts_reruns = False
        # The values that stand for plain draws.
        self.served: Values = ()
        self.attempt = attempt
        # Kept apart until asked for, so that batching never changes a result.
        self._early: dict[Probe, Outcome] = {}

    def __call__(self, probe: Probe, upcoming: Iterable[Probe] = ()) -> Outcome:
        if probe not in self.outcomes:
            late = self.deadline is not None and time.monotonic() > self.deadline
            self.ran_out_of_time |= late
            if self.ended or late:
                raise Stopped
            if self._work_left < math.inf:
                if (work := self.estimate.at(probe.sizes)) > self._work_left:
                    raise Stopped
                self._work_left -= work
            if probe not in self._early:
                fresh = (
                    p for p in upcoming if p != probe and p not in self.outcomes and p not in self._early
                )
                batch = [probe, *itertools.islice(fresh, MOST_OFFERED - 1)]
                self._early.update(zip(batch, self.attempt(batch), strict=False))
            self.outcomes[probe] = self._early.pop(probe)
            self.ended = self.outcomes[probe].final
            if self._counts_reruns:
                self._work_left -= (
                    RUNS_IN_A_RERUN * self.outcomes[probe].reruns * self.estimate.at(probe.sizes)
                )
        return self.outcomes[probe]

    def judge_by(self, attempt: Callable[[Sequence[Probe]], Sequence[Outcome]]) -> None:
        """From now on, and for the probes that were only sent ahead."""
        self.attempt, self._early = attempt, {}

    @contextlib.contextmanager
    def limited(self, work: float, counts_reruns: bool = True) -> Iterator[None]:
        """A block in which a probe raises Stopped where it would take the work of those so far past a limit."""
        self._work_left, self._counts_reruns = work, counts_reruns
        try:
            yield
        finally:
            self._work_left, self._counts_reruns = math.inf, False

    def each(self, probes: Sequence[Probe]) -> Iterator[Outcome]:
        """The outcomes in order. Cheap probes are sent ahead together, which saves most of their cost."""
        for index, probe in enumerate(probes):
            yield self(probe, (probes[later] for later in range(index + 1, len(probes))))

    def order(self, probe: Probe) -> tuple[object, ...]:
        return self.signature.order(probe.sizes), len(probe.masks), len(probe.values)

    def by_shape(self) -> dict[Shape, Kind]:
        """The worst outcome at each shape, over all the contents tried there."""
        rank = ("untried", "rejected", "pass", "error", "crash", "mismatch")
        kinds: dict[Shape, Kind] = {}
        for probe, outcome in self.outcomes.items():
            kinds[probe.shape] = max(outcome.kind, kinds.get(probe.shape, "untried"), key=rank.index)
        return kinds

    def passing_near(self, failing: Probe) -> list[Probe]:
        """The probes that passed, nearest first, at the failing shape itself or where nothing failed.

        Special values, such as zeros, can hide any fault, so their passes do not count.
        """

        def distance(probe: Probe) -> tuple[object, ...]:
            gaps = [abs(a - b) for (_, a), (_, b) in zip(probe.shape, failing.shape, strict=True)]
            return sum(gaps), self.order(probe), probe.seed != failing.seed

        failed = {probe.shape for probe, outcome in self.outcomes.items() if outcome.failed} - {failing.shape}
        passed = (probe for probe, outcome in self.outcomes.items() if outcome.kind == "pass")
        return sorted(
            (p for p in passed if p.values in ((), self.served, failing.values) and p.shape not in failed),
            key=distance,
        )
