"""Export by a plan, and search the graph."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from everyshape.diagnose.condition import find_condition
from everyshape.diagnose.thresholds import find_thresholds
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.base import Graph
from everyshape.engine.graphs.exports import RepairedGraph
from everyshape.engine.workspace import Workspace
from everyshape.events import Repairing
from everyshape.evidence import Gap
from everyshape.problem import Problem
from everyshape.protocol.errors import Unavailable
from everyshape.protocol.repair import Change
from everyshape.repair.original import Original
from everyshape.repair.plan import Plan, sites_of
from everyshape.results.result import Result
from everyshape.run.searching import CellRun
from everyshape.run.session import ProblemSession
from everyshape.search.probe import Probe
from everyshape.search.trials import FAILURES
from everyshape.spec.domain import Domain
from everyshape.spec.expression import Expression
from everyshape.spec.signature import Signature

# An attempt only has to be ranked: a fresh, full search verifies the one that is chosen.
_QUICK_SHAPES = 150
# The latest counterexamples that each later search starts with.
_MOST_REPLAYED = 24
# A guard is only as good as its condition, so that gets a longer search.
_SHAPES_FOR_A_CONDITION, _SECONDS_FOR_A_CONDITION = 3000, 60

logger = logging.getLogger(__name__)


class OutOfTime(Exception):
    """No further plan may be tried."""


@dataclass(frozen=True)
class Attempt:
    """How a plan came out in a quick search. It has the sites that were really met."""

    plan: Plan
    result: Result
    changes: Sequence[Change] = ()
    passing: Sequence[dict[str, int]] = ()
    failing: Sequence[dict[str, int]] = ()
    # Whether some shape passes with some of the plainly drawn values, and fails with others.
    is_mixed: bool = False
    # Where it fails, if that was asked for and found.
    condition: str | None = field(default=None, compare=False)

    @property
    def passed(self) -> bool:
        return self.result.status == "pass"

    @property
    def score(self) -> float:
        """Higher for a graph that gets further, and then for one that passes at more shapes."""
        share = len(self.passing) / max(len(self.passing) + len(self.failing), 1)
        stage = {"export": -2, "tool": -1.5, "load": -1}.get(self.result.stage or "", share)
        stage -= self.result.is_too_new / 4
        if self.passed:
            return 2
        return -3 if self.result.status in ("invalid", "inconclusive") else stage


class Attempts(contextlib.AbstractContextManager["Attempts"]):
    """The plans that were tried for one finding, each once. Call it with a plan. Raises OutOfTime after `until`."""

    def __init__(self, run: CellRun, graph: Graph, opset: int | None, until: float) -> None:
        self.finding, self.graph, self.until = run.result, graph, until
        self.original, self.signature = Original(run, graph, opset), graph.signature
        self.made: dict[Plan, Attempt] = {}
        self._cell, self._replay = run.cell, list[Probe]()
        spec = run.cell.problem.inputs
        shapes = spec.option_for(min(_QUICK_SHAPES, spec.most_shapes(graph.workspace.options)))
        self._workspace = graph.workspace.with_options(shapes=shapes, budget=None)
        self._session = ProblemSession(self._workspace)
        self.learn(run.result)
        plan, blame = Plan(self.original.exporter), run.result.blame
        # A script's export need not be made again, unless the fault may be in its file alone.
        is_the_same = (
            not self.original.in_words(plan) and blame and blame["layer"] in ("capture", "translation")
        )
        if (
            run.result.is_finding
            and (is_the_same or not self.original.is_users)
            and opset in (None, graph.opset)
        ):
            self.made[plan] = dataclasses.replace(
                self._attempt(plan, run, False), condition=run.result.condition
            )

    def __exit__(self, *exception: object) -> None:
        self._session.__exit__()

    def __call__(self, plan: Plan, with_condition: bool = False) -> Attempt:
        known = self.made.get(plan)
        if known and not (with_condition and known.failing and known.condition is None):
            return known
        if time.monotonic() > self.until:
            raise OutOfTime
        words = ", ".join([*self.original.in_words(plan), *plan.in_words()]) or "the same export again"
        self._workspace.emit(Repairing(str(self._cell.key), f"trying: {words}"))
        with self.run(
            plan, self._workspace, self._session, is_quick=not (with_condition or plan.guard)
        ) as run:
            attempt = self._attempt(plan, run, with_condition)
        logger.info("that attempt: %s", attempt.result.describe())
        self.learn(attempt.result)
        self.made[plan] = self.made[attempt.plan] = attempt
        return attempt

    def try_again(self, plan: Plan) -> None:
        """For a plan that has passed, and then failed a longer search."""
        if self.made.pop(plan, None):
            with contextlib.suppress(OutOfTime):
                self(plan)

    def learn(self, result: Result) -> None:
        """Have every later search start with a result's counterexample."""
        if result.counterexample is not None:
            probe = Probe.replaying(result.counterexample, result.replay)
            self._replay = list(dict.fromkeys([probe, *self._replay]))[:_MOST_REPLAYED]

    def domain(self, *conditions: str, is_near: bool = False) -> Domain:
        """The sizes at which these hold: far ones too, unless it `is_near`."""
        whole = self.signature.domain if is_near else self._cell.problem.inputs.whole_domain(self.signature)
        return Domain(whole.ranges, [*whole.conditions, *map(Expression, conditions)])

    def is_partial(self, plan: Plan) -> bool:
        """Whether a plan's guard leaves out a shape of the domain."""
        return bool(plan.guard) and self.domain(f"not ({plan.guard})").points(0) != []

    @contextlib.contextmanager
    def run(
        self, plan: Plan, workspace: Workspace, session: ProblemSession | None = None, is_quick: bool = False
    ) -> Iterator[CellRun]:
        """Search a plan's graph wherever its guard lets it answer. Only in the quick `session` is there a time limit.

        Raises Unavailable."""
        problem, source = self._problem(plan), self.original.source(plan, self.until if session else None)
        cell: Cell = dataclasses.replace(self._cell, problem=problem, graph_source=source, is_quick=is_quick)
        replay = [*self._replay, *(Probe(region.at, workspace.options.seed) for region in plan.regions)]
        with contextlib.ExitStack() as alive:
            if session is None or self.is_partial(plan):
                session = alive.enter_context(ProblemSession(workspace))
            run = alive.enter_context(session.run(cell, replay))
            if run.result.status == "skip" and run.result.transient:
                raise Unavailable(str(run.result.message))
            yield run

    def _problem(self, plan: Plan) -> Problem:
        """The same problem where the plan's guard holds, at the example that its export had."""
        problem = self._cell.problem
        described = {**problem.inputs.signature.to_json(), "example": self.signature.example}
        if self.is_partial(plan):
            described["where"] = [*(rule.text for rule in self.signature.where), str(plan.guard)]
            described["example"] = self.domain(str(plan.guard), is_near=True).nearest(self.signature.example)
        inputs = dataclasses.replace(problem.inputs, signature=Signature(**described))
        # What loading knew of the faulty graph, such as its failed export, is not true of this one.
        return problem.but(inputs=inputs, known=[entry for entry in problem.known if isinstance(entry, Gap)])

    def _attempt(self, plan: Plan, run: CellRun, with_condition: bool) -> Attempt:
        graph = run.graph and run.graph.before_tools
        changes = graph.changes if isinstance(graph, RepairedGraph) else ()
        plan = (
            dataclasses.replace(plan, sites=sites_of(changes), has_flow=False) if plan.sites is None else plan
        )
        trials, result, condition = run.trials, run.result, None
        if trials is None:
            return Attempt(plan, result, changes)
        if with_condition and result.counterexample is not None:
            trials.deadline = min(self.until, time.monotonic() + _SECONDS_FOR_A_CONDITION)
            constants = [number for number in self.graph.answers.survey.constants if number > 1]
            failing = Probe.replaying(result.counterexample, result.replay)
            is_far = failing.sizes not in trials.signature.domain
            by_edges = (
                find_thresholds(trials, failing, run.far.edges.found, True) if run.far and is_far else None
            )
            found = (
                by_edges[0]
                if by_edges
                else find_condition(trials, failing, constants, _SHAPES_FOR_A_CONDITION)
            )
            condition = found.condition or ""
        kinds = trials.by_shape()
        # A shape that was tried only with special values, such as zeros, has shown little.
        plain = {probe.shape for probe in trials.outcomes if not probe.values}
        passing = [dict(shape) for shape, kind in kinds.items() if kind == "pass" and shape in plain]
        failed = [dict(shape) for shape, kind in kinds.items() if kind in FAILURES]
        is_mixed = any(
            outcome.kind == "pass" and kinds[probe.shape] in FAILURES
            for probe, outcome in trials.outcomes.items()
            if not probe.values
        )
        return Attempt(plan, result, changes, passing, failed, is_mixed, condition)
