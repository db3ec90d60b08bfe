"""Search one loaded graph, and put what that shows into the evidence."""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from everyshape.compare.closeness import Closeness
from everyshape.engine.cell import Cell
from everyshape.engine.comparator import ONE_PASS_NOISE, Comparator, Comparisons
from everyshape.engine.graphs.base import Graph
from everyshape.engine.runtime_session import Prober, RuntimeSession
from everyshape.events import Searching
from everyshape.evidence import Evidence, Gap, Missing, Smallest, Tried
from everyshape.plan.batch_mates import batch_dependence
from everyshape.plan.extremes import find_caveats
from everyshape.plan.loops import Stepped, run_steps
from everyshape.plan.sizes import plan_probes
from everyshape.plan.steering import Steering
from everyshape.results.result import Precision, Result
from everyshape.run import gaps
from everyshape.run.far import FarSearch
from everyshape.run.reach import degenerate_sizes, largest_pass, reach_of, try_common_sizes, where_it_fails
from everyshape.run.result import count_shapes, result_of
from everyshape.search.cover import Hints
from everyshape.search.probe import Probe, Shape
from everyshape.search.recipes import describe, uses_samples
from everyshape.search.run import SearchResult, search, smallest_failures
from everyshape.search.shrink import find_value_cause
from everyshape.search.trials import Outcome, Trials
from everyshape.verdict import verdict

# Finding which values matter is a help, and must not hold the verdict up for long.
_SECONDS_FOR_VALUES, _WORK_FOR_VALUES = 15, 5e10
_SECONDS_FOR_A_FAILED_ATTEMPT = 10
# After a slow export, the search still gets this share of the time budget.
LEAST_SHARE_OF_BUDGET = 0.25
_HIDDEN_BY_INT8 = (
    "a fault that moves an output by less than its int8 noise, here up to {:.2g} of its size, could not be told from "
    "that. One token that is zeroed or wrongly masked may be such a fault: measure accuracy on real data"
)


@dataclass
class CellRun:
    """One cell's evidence, and the parts that gave it, as far as the run got. They stay alive for diagnosis."""

    cell: Cell
    evidence: Evidence = field(default_factory=Evidence)
    graph: Graph | None = None
    comparisons: Comparisons | None = None
    session: RuntimeSession | None = None
    trials: Trials | None = None
    hints: Hints = field(default_factory=Hints)
    far: FarSearch | None = None
    # Set once the evidence is whole. Diagnosis and repair then add to it.
    finished: Result | None = None

    @property
    def result(self) -> Result:
        assert self.finished is not None
        return self.finished

    def reach(self) -> dict[str, Any]:
        """The fields of a result that say at which sizes it holds, as far as the trials have come."""
        trials, far = self.trials, self.far
        if trials is None or far is None:
            return {}
        reach = reach_of(trials, far.edges.traced, far.bounds)
        for edge in far.crossed(trials):
            reach[edge.line.lead].setdefault("edges", []).append(edge.after[edge.line.lead])
        fields: dict[str, Any] = {"reach": reach}
        if not self.cell.problem.inputs.is_inferred:
            return fields
        if failure := verdict(self.evidence).failure:
            return {**fields, **where_it_fails(trials, failure.probe)}
        return {**fields, "largest": largest_pass(trials) if self.cell.problem.inputs.beyond else None}

    def so_far(self) -> Result:
        """The result of a run that Ctrl-C has cut short."""
        evidence = Evidence(self.evidence)
        evidence.describe(unfinished=True)
        outcomes = self.trials.outcomes if self.trials else {}
        if self.trials and self.comparisons and outcomes:
            is_confirmed = not self.comparisons.has_hurried
            ordered = sorted(outcomes, key=self.trials.order)
            evidence.add(*(Tried(probe, outcomes[probe], is_confirmed) for probe in ordered))
            evidence.describe(shapes=count_shapes(self.trials.by_shape()))
            if failure := verdict(evidence).failure:
                evidence.describe(nearest_pass=_nearest_pass(self.trials, failure.probe))
        when = "the search had ended" if outcomes else "any shape was compared"
        evidence.add(Gap(Missing.END_OF_SEARCH, f"interrupted before {when}"))
        return result_of(self.cell.key, evidence)


class GraphSearch:
    """The search of one graph. `until`, on the clock of `time.monotonic`, is when it should end."""

    def __init__(
        self, run: CellRun, session: RuntimeSession, replay: Sequence[Probe], until: float | None
    ) -> None:
        self._run, self._session, self._graph, self._until = run, session, session.graph, until
        self._options = options = session.graph.workspace.options
        assert run.far is not None
        self._far = far = run.far
        self._near = session.graph.answers.spec.most_shapes(options) - (far.planned if options.shapes else 0)
        plan = plan_probes(self._graph.signature, self._near, options.seed, run.hints, replay)
        self._plan = plan._replace(try_edges=far.try_edges, go_further=self._go_further)
        self._tried: set[Shape] = set()

    def run(self, comparator: Comparator, steering: Steering) -> None:
        evidence = self._run.evidence
        prober, trials, searched = self._search(Comparisons(comparator))
        if not self._confirm(prober, trials, searched.failures):
            prober, trials, searched = self._search(Comparisons(comparator, may_hurry=False))
        elif not searched.failures and (stricter := comparator.tightened(trials.outcomes.values())):
            prober, trials, searched = self._search(Comparisons(stricter))
        # Only a user's model is fed its own outputs. A case declares all that it is to be given.
        problem = self._run.cell.problem
        is_declared = problem.case is not None and not problem.inputs.is_inferred
        is_stepped = not (is_declared or searched.failures or trials.ended)
        stepped = (
            run_steps(prober, [edge.before for edge in self._far.crossed(trials)])
            if is_stepped
            else Stepped(0)
        )
        if stepped.failure:
            probe, trials.outcomes[probe] = stepped.failure
            searched = searched._replace(shapes=trials.by_shape(), failures=[probe], minimal=True)
        broken, prober = prober.broken, Prober(self._session, prober.comparisons)
        trials.judge_by(prober.attempt)
        # A wrong declared shape would hide every other fault, so it counts only where there is none.
        if broken and searched.failures:
            evidence.note([f"also, {next(iter(broken.values())).message}"])
        elif broken:
            evidence.note(["the values agree at every shape tried: only the declared shape is wrong"])
            trials.outcomes.update(broken)
            failures, is_minimal = smallest_failures(trials, self._plan)
            searched = searched._replace(shapes=trials.by_shape(), failures=failures, minimal=is_minimal)
        self._add_search(trials, searched)
        if searched.failures:
            self._add_failure(prober, trials, searched)
        else:
            self._add_gaps(prober, trials, searched, stepped.agreed, steering)
        evidence.describe(transient=self._session.transient, **self._run.reach())

    def _go_further(self, trials: Trials) -> None:
        """The ladder, unless sizes that matter have failed. Failures are then followed wherever they lie."""
        spec, whole = self._graph.answers.spec, self._far.domain
        failing = [probe for probe, outcome in trials.outcomes.items() if outcome.failed]
        try:
            if spec.beyond and self._far.most:
                if failing:
                    try_common_sizes(trials, whole, min(failing, key=trials.order))
                if not failing or degenerate_sizes(trials):
                    self._far.climb(trials)
        finally:
            failing = [probe for probe, outcome in trials.outcomes.items() if outcome.failed]
            if far := [probe.sizes for probe in failing if probe.sizes not in trials.signature.domain]:
                near = trials.signature.domain.highest
                highest = {
                    dim: min(whole.highest[dim], max(near[dim], *(2 * sizes[dim] for sizes in far)))
                    for dim in whole.dynamic
                }
                trials.domain = trials.signature.domain_up_to(highest)

    def _search(self, comparisons: Comparisons) -> tuple[Prober, Trials, SearchResult]:
        prober, started = Prober(self._session, comparisons, is_lenient=True), time.monotonic()

        def attempt_and_tell(probes: Sequence[Probe]) -> list[Outcome]:
            outcomes = prober.attempt(probes)
            if self._run.cell.is_quick and any(
                each.failed for each in (*outcomes, *trials.outcomes.values())
            ):
                trials.deadline = min(trials.deadline or math.inf, started + _SECONDS_FOR_A_FAILED_ATTEMPT)
            self._tried.update(probe.shape for probe in probes[: len(outcomes)])
            most = self._near + self._far.planned
            self._graph.workspace.emit(Searching(str(self._run.cell.key), min(len(self._tried), most), most))
            return outcomes

        trials, seconds = Trials(self._graph.signature, attempt_and_tell, self._far.estimate), None
        self._run.trials, self._run.comparisons = trials, comparisons
        if self._until is not None:
            seconds = max(self._until - time.monotonic(), (self._options.budget or 0) * LEAST_SHARE_OF_BUDGET)
        return prober, trials, search(trials, self._plan, seconds)

    def _confirm(self, prober: Prober, trials: Trials, failures: Sequence[Probe]) -> bool:
        """Whether these mismatches stand when they are compared without haste."""
        if not prober.comparisons.has_hurried or trials.ended:
            return True
        careful = Prober(self._session, Comparisons(prober.comparisons.comparator, may_hurry=False))
        for probe in failures:
            if trials(probe).kind == "mismatch":
                outcome = careful.attempt_one(self._graph.answers.at(probe))
                if not outcome.failed:
                    return False
                trials.outcomes[probe] = outcome
        return True

    def _add_search(self, trials: Trials, searched: SearchResult) -> None:
        evidence, counts = self._run.evidence, count_shapes(searched.shapes)
        # What shrinking alone has tried is not counted.
        evidence.add(
            *(Tried(probe, each) for probe, each in trials.outcomes.items() if probe.shape in searched.shapes)
        )
        ties = sum(outcome.ties for outcome in trials.outcomes.values())
        is_exhaustive = searched.exhaustive and not counts["untried"] and not self._graph.answers.spec.beyond
        evidence.describe(
            shapes={**counts, "exhaustive": is_exhaustive, "generated": searched.generated, "ties": ties}
        )
        if searched.out_of_time:
            evidence.add(gaps.untried_sizes(trials.signature.domain, trials.outcomes))

    def _add_failure(self, prober: Prober, trials: Trials, searched: SearchResult) -> None:
        evidence, worst = self._run.evidence, searched.failures[0]
        if trials(worst).kind == "mismatch":
            self._graph.answers.at(worst).check_repeatable()
        evidence.add(*(Smallest(Tried(probe, trials(probe))) for probe in searched.failures))
        evidence.describe(nearest_pass=_nearest_pass(trials, worst))
        if not searched.minimal and not trials(worst).final:
            evidence.note(["a smaller failing shape may exist: not every lower size was tried"])
        if not trials.ended:
            evidence.describe(values=describe(worst.values) or None)
            self._add_value_cause(prober, worst)

    def _add_value_cause(self, prober: Prober, failing: Probe) -> None:
        """Say what about its values makes a probe fail, where we drew them and a reference can judge others."""
        graph, hints = self._graph, self._run.hints
        were_drawn = not uses_samples(failing.values) and not any(
            graph.signature.inputs[name].is_mask for name, _ in failing.values
        )
        if graph.answers.facts.has_input_hook or not were_drawn or prober.comparisons.comparator.reduced:
            return
        if not graph.answers.at(failing).outputs:
            return
        trials, now = Trials(graph.signature, prober.attempt, self._far.estimate), time.monotonic()
        trials.deadline = min(max(self._until or math.inf, now + 1), now + _SECONDS_FOR_VALUES)
        with trials.limited(_WORK_FOR_VALUES):
            cause = find_value_cause(trials, failing, hints.values.thresholds if hints.values else ())
        if cause:
            self._run.evidence.describe(values=cause.matters, simplest_values=cause.simplest)

    def _add_gaps(
        self,
        prober: Prober,
        trials: Trials,
        searched: SearchResult,
        steps: int,
        steering: Steering,
    ) -> None:
        evidence, graph, outcomes = self._run.evidence, self._graph, trials.outcomes
        comparator, binding = prober.comparisons.comparator, self._session.binding
        evidence.add(
            *gaps.dim_gaps(graph.signature.domain, outcomes, graph.example.name, searched.out_of_time),
            *gaps.output_gaps(graph, binding, comparator, outcomes, steering.faint),
            *self._far.gaps(trials),
            *gaps.unsettled_branches(graph, steering.unsettled),
        )
        if verdict(evidence).status != "pass":
            return
        evidence.add(*gaps.input_gaps(graph, binding, outcomes), *gaps.branch_gaps(graph, steering.one_sided))
        evidence.note({outcome.message for outcome in outcomes.values()} & {ONE_PASS_NOISE})
        values = gaps.values_covered(graph, outcomes, self._run.hints, steps)
        informative = gaps.informative_inputs(outcomes, comparator.compared(graph.example))
        evidence.describe(coverage={"values": values, "informative": informative})
        precision = self._precision(comparator, trials)
        evidence.describe(precision=precision)
        if precision and precision["kind"] == "int8":
            evidence.note([_HIDDEN_BY_INT8.format(precision["error"])])
        elif self._options.values == "ordinary" and not searched.out_of_time:
            caveats, is_whole = find_caveats(prober, trials)
            evidence.describe(caveats=caveats)
            if not is_whole:
                evidence.add(
                    Gap(
                        Missing.EXTREME_VALUES, "some extreme values went untried: --values extreme tries all"
                    )
                )

    def _precision(self, comparator: Comparator, trials: Trials) -> Precision | None:
        """How near a graph of reduced precision came."""
        rule = (comparator.second or comparator).reduced
        passed = {
            probe: each.closeness for probe, each in gaps.passes(trials.outcomes).items() if each.closeness
        }
        if not (rule and passed):
            return None
        total, worst = sum(passed.values(), Closeness()), max(passed, key=lambda probe: passed[probe].error)
        top1 = round(total.same / total.choices, 4) if total.choices else None
        error, cosine = float(f"{total.error:.3g}"), round(total.cosine, 6)
        precision = Precision(kind=rule.precision, error=error, at=worst.sizes, cosine=cosine, top1=top1)
        if (
            rule.precision == "int8"
            and (change := batch_dependence(self._session, trials.served)) is not None
        ):
            precision["batch_mates"] = float(f"{change:.3g}")
        return precision


def _nearest_pass(trials: Trials, failing: Probe) -> dict[str, int] | None:
    with contextlib.suppress(IndexError):
        return trials.passing_near(failing)[0].sizes
    return None
