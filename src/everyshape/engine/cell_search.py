"""The search of one loaded graph, and the result that it comes to."""

import dataclasses
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from everyshape.engine.caveats import find_caveats
from everyshape.engine.cell import Cell
from everyshape.engine.coverage import branch_notes, coverage, precision
from everyshape.engine.graphs.base import Graph
from everyshape.engine.hints import HintFinder
from everyshape.engine.judge import ONE_PASS_NOISE, Judge
from everyshape.engine.runtime_session import RuntimeSession
from everyshape.engine.steps import Stepped, run_steps
from everyshape.engine.verdict import verdict
from everyshape.events import Searching
from everyshape.protocol.runtime import LoadReport
from everyshape.results.result import Result
from everyshape.search.cover import Hints
from everyshape.search.probe import Probe, Shape
from everyshape.search.recipes import ALL_INPUTS, describe
from everyshape.search.run import SearchResult, search
from everyshape.search.shrink import find_value_cause
from everyshape.search.trials import Outcome, Trials

_SECONDS_FOR_VALUES = 15
_HIDDEN_BY_INT8 = (
    "int8 noise is as large as the error of one token that is zeroed, copied or wrongly masked, so this shows "
    "only that nothing is gross or jumps at some shape. Check the float graph, and measure accuracy on real data"
)


@dataclass
class CellRun:
    """One cell's result, and the parts that gave it. They stay alive for diagnosis, as far as the run got."""

    cell: Cell
    result: Result
    graph: Graph | None = None
    judge: Judge | None = None
    session: RuntimeSession | None = None
    trials: Trials | None = None
    hints: Hints = dataclasses.field(default_factory=Hints)
    loaded: LoadReport = dataclasses.field(default_factory=LoadReport)
    has_verdict: bool = False


class CellSearch:
    """The steps from a loaded graph to a result, which leave their trials in the run."""

    def __init__(self, run: CellRun, session: RuntimeSession, judge: Judge, finder: HintFinder) -> None:
        self._run, self._session, self._judge, self._finder = run, session, judge, finder
        self._graph, self._settings = session.graph, session.graph.workspace.settings
        self._most = self._settings.shapes_for(run.cell.subject)
        self._tried: set[Shape] = set()

    def result(self, replay: Sequence[Probe], until: float | None) -> Result:
        run, session, graph, reduced = self._run, self._session, self._graph, self._judge.reduced
        trials, searched = self._search(replay, until)
        passed = (outcome.closeness for outcome in trials.outcomes.values() if outcome.closeness)
        if not session.confirm(trials, searched.failures) or (
            reduced and not searched.failures and reduced.tighten(passed)
        ):
            trials, searched = self._search(replay, until)
        trials.attempt = session.attempt
        is_sound = not (searched.failures or trials.ended)
        stepped = run_steps(session) if run.cell.subject.extras and is_sound else Stepped(0)
        if stepped.failure:
            probe, trials.outcomes[probe] = stepped.failure
            searched = dataclasses.replace(searched, shapes=trials.by_shape(), failures=[probe], minimal=True)
        outputs = self._compared_outputs()
        status, details = verdict(trials, searched, outputs, graph.example.name)
        details["notes"] = [*run.loaded.notes, *details["notes"]]
        if reduced:
            details["precision"] = precision(reduced.precision, trials)
        if status == "mismatch":
            graph.answers.at(searched.failures[0]).check_repeatable()
        if status == "pass":
            one_sided = self._finder.steering(graph).one_sided if run.hints.values else []
            details["notes"] += branch_notes(run.cell.subject, one_sided)
            details["notes"] += {each.message for each in trials.outcomes.values()} & {ONE_PASS_NOISE}
            details["coverage"] = coverage(graph, trials, run.hints, self._judge, stepped.agreed)
            if reduced and reduced.precision == "int8":
                details["notes"].append(_HIDDEN_BY_INT8)
            elif self._settings.values == "ordinary" and not searched.out_of_time:
                details["caveats"] = find_caveats(session, trials)
        elif searched.failures and not trials.ended:
            details.update(self._value_cause(searched.failures[0], until))
        return run.cell.result(
            status, provider_share=run.loaded.provider_share, transient=session.transient, **details
        )

    def _compared_outputs(self) -> list[str]:
        keep = self._judge.positions_kept(self._graph.example)
        return [name for name in self._graph.example.outputs if keep.get(name, True) is not None]

    def _search(self, replay: Sequence[Probe], until: float | None) -> tuple[Trials, SearchResult]:
        trials, settings = Trials(self._graph.signature, self._attempt_and_tell), self._settings
        self._run.trials = trials
        # A slow export must not leave the search with no time at all.
        seconds = None if until is None else max(until - time.monotonic(), (settings.budget or 0) / 4)
        return trials, search(trials, self._most, settings.seed, self._run.hints, replay, seconds)

    def _attempt_and_tell(self, probes: Sequence[Probe]) -> list[Outcome]:
        outcomes = self._session.attempt(probes)
        self._tried.update(probe.shape for probe in probes[: len(outcomes)])
        self._graph.workspace.emit(
            Searching(str(self._run.cell.key), min(len(self._tried), self._most), self._most)
        )
        return outcomes

    def _value_cause(self, failing: Probe, until: float | None) -> dict[str, Any]:
        """The fields that say what about its values makes a probe fail. Those that we did not draw are only named."""
        named = {"values": describe(failing.values) or None}
        was_drawn = all(
            name != ALL_INPUTS and not self._graph.signature.inputs[name].is_mask
            for name, _ in failing.values
        )
        if self._graph.answers.facts.has_input_hook or not was_drawn or self._judge.reduced:
            return named
        if not self._graph.answers.at(failing).outputs:  # Nothing tells which other values it should take.
            return named
        trials, hints = Trials(self._graph.signature, self._session.attempt), self._run.hints
        now = time.monotonic()
        trials.deadline = min(max(until or math.inf, now + 1), now + _SECONDS_FOR_VALUES)
        cause = find_value_cause(trials, failing, hints.values.thresholds if hints.values else ())
        return named if cause is None else {"values": cause.matters, "simplest_values": cause.simplest}
