"""Run the cells of one subject on one torch, which share the reference's answers and each graph."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everyshape.engine.answers import Answers
from everyshape.engine.caveats import find_caveats
from everyshape.engine.cell import Cell
from everyshape.engine.coverage import branch_notes, coverage
from everyshape.engine.dims import compare_dims
from everyshape.engine.graphs.base import Graph
from everyshape.engine.hints import HintFinder
from everyshape.engine.judge import Judge
from everyshape.engine.references.base import ReferenceLost
from everyshape.engine.runtime_session import RuntimeSession
from everyshape.engine.verdict import verdict
from everyshape.engine.workspace import Workspace
from everyshape.events import Searching
from everyshape.protocol.errors import LibraryError, Unavailable, WorkerLost
from everyshape.results.result import Result
from everyshape.search.cover import Hints
from everyshape.search.probe import Probe, Shape
from everyshape.search.recipes import describe
from everyshape.search.run import SearchResult, search
from everyshape.search.trials import Outcome, Trials
from everyshape.search.value_cause import find_value_cause
from everyshape.spec.domain import format_sizes
from everyshape.spec.errors import InputError
from everyshape.stacks.catalog import at_least

# The host, the reference and the runtime each hold the inputs, and one of them holds a copy.
_COPIES = 4
_SECONDS_FOR_VALUES = 15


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


def check_memory(cell: Cell, cap: int) -> None:
    """Raises InputError where the largest inputs cannot fit, before anything is allocated."""
    signature = cell.subject.case.signature
    largest = signature.domain.nearest(signature.domain.highest) or signature.example
    if signature.bytes_at(largest) * _COPIES > cap:
        raise InputError(
            f"at {format_sizes(largest)} the inputs take {signature.bytes_at(largest) / 2**30:.3g} GiB, and "
            f"{_COPIES} copies would pass the memory cap of {cap / 2**30:.3g} GiB: narrow the ranges, or raise --memory"
        )


class SubjectSession(contextlib.AbstractContextManager["SubjectSession"]):
    """The owner of one subject's reference and of its latest graph. Give it cells in order of variant and source."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._open_reference, self._open_graph = contextlib.ExitStack(), contextlib.ExitStack()
        self._answers: Answers | None = None
        self._graph: Graph | None = None
        self._hints = HintFinder()
        # Exports at other opsets, and workarounds, often give the very graph that has passed already.
        self._passed: dict[str, Result] = {}

    def __exit__(self, *exception: object) -> None:
        self._open_graph.close()
        self._open_reference.close()

    @contextlib.contextmanager
    def run(self, cell: Cell, replay: Sequence[Probe] = (), until: float | None = None) -> Iterator[CellRun]:
        """Run one cell. `until`, on the clock of time.monotonic, is when its search should end."""
        run = CellRun(cell, cell.result("skip"))
        known: dict[str, Any] = {}
        with contextlib.ExitStack() as alive:
            try:
                known["versions"] = self._workspace.versions(cell)
                known["torch"] = known["versions"]["torch"]
                result = self._run(run, alive, replay, until)
            except Unavailable as reason:
                message = str(reason).replace(str(Path.home()), "~")
                result = cell.result("skip", message=message, transient=True)
            except InputError as error:
                result = cell.result("invalid", message=str(error))
            except ReferenceLost as loss:
                result = cell.result(
                    "invalid", message=str(loss), counterexample=loss.sizes, transient=loss.transient
                )
            if run.graph:
                known.update(opset=run.graph.opset, example=run.graph.signature.example)
            run.result = dataclasses.replace(result, **known)
            yield run

    def _run(
        self, run: CellRun, alive: contextlib.ExitStack, replay: Sequence[Probe], until: float | None
    ) -> Result:
        workspace, cell, settings = self._workspace, run.cell, self._workspace.settings
        torch, case = workspace.torch_of(cell), cell.subject.case
        if case.min_torch and not at_least(torch.torch, case.min_torch):
            return cell.result("skip", message=f"the case needs torch {case.min_torch} or later")
        if reason := cell.graph_source.why_unusable(cell, torch) or torch.lacks(case.requires):
            return cell.result("skip", message=reason)
        check_memory(cell, settings.memory)
        workspace.workers.prepare(torch, cell.graph_source.preload)
        workspace.require_runtime(cell.runtime)

        graph = run.graph = self._graph_for(cell)
        run.judge = Judge(case, graph.example, settings.rtol, settings.atol)
        if graph.failure:
            return _failure(cell, "export", graph.failure, f"the {graph.exporter.name} exporter")
        binding = graph.bind()
        run.session = alive.enter_context(RuntimeSession(graph, cell.runtime, binding, run.judge))
        if graph.info is None:
            return self._search(run, run.session, replay, until)

        dims = compare_dims(graph.signature, graph.info, binding, graph.assumptions.ranges)
        run.hints = self._hints.find(graph, dims)
        same = repr([graph.info.digest, cell.runtime.name, graph.signature.example, run.hints, replay])
        if same in self._passed:
            return dataclasses.replace(
                self._passed[same], variant=cell.variant, exporter=cell.target.exporter
            )
        result = self._search(run, run.session, replay, until)
        result = dataclasses.replace(result, notes=[*dims.notes, *result.notes], graph_dims=dims.declared)
        if result.status == "pass":
            self._passed[same] = result
        return result

    def _graph_for(self, cell: Cell) -> Graph:
        if self._answers is None:
            with contextlib.ExitStack() as opening:
                reference = opening.enter_context(cell.reference(self._workspace, cell))
                self._answers = Answers(reference, cell.subject.case, self._workspace.settings.seed)
                self._open_reference = opening.pop_all()
        latest = self._graph and (self._graph.cell.variant, self._graph.cell.graph_source)
        if self._graph is None or latest != (cell.variant, cell.graph_source):
            self._graph = None
            self._open_graph.close()
            graph = self._open_graph.enter_context(
                cell.graph_source.graph(self._workspace, cell, self._answers)
            )
            graph.make()
            self._graph = graph
        return self._graph

    def _search(
        self, run: CellRun, session: RuntimeSession, replay: Sequence[Probe], until: float | None
    ) -> Result:
        cell, graph, settings = run.cell, session.graph, self._workspace.settings
        try:
            loaded = session.load()
        except (LibraryError, WorkerLost) as failure:
            return _failure(cell, "load", failure, cell.runtime.name)
        if loaded.skip:
            return cell.result("skip", message=loaded.skip, provider_share=loaded.provider_share)

        name, tried = str(cell.key), set[Shape]()

        def attempt_and_tell(probes: Sequence[Probe]) -> list[Outcome]:
            outcomes = session.attempt(probes)
            tried.update(probe.shape for probe in probes[: len(outcomes)])
            self._workspace.emit(Searching(name, min(len(tried), settings.shapes), settings.shapes))
            return outcomes

        def search_afresh() -> tuple[Trials, SearchResult]:
            trials = Trials(graph.signature, attempt_and_tell)
            # A slow export must not leave the search with no time at all.
            seconds = None if until is None else max(until - time.monotonic(), (settings.budget or 0) / 4)
            return trials, search(trials, settings.shapes, settings.seed, run.hints, replay, seconds)

        trials, searched = search_afresh()
        if not session.confirm(trials, searched.failures):
            trials, searched = search_afresh()
        run.trials = trials
        trials.attempt = session.attempt
        status, details = verdict(
            trials, searched, [n for n in graph.example.outputs if not graph.answers.is_ignored(n)]
        )
        details["notes"] = [*loaded.notes, *details["notes"]]
        if status == "mismatch":
            graph.answers.at(searched.failures[0]).check_repeatable()
        if status == "pass":
            one_sided = self._hints.steering(graph).one_sided if run.hints.values else []
            details["notes"] += branch_notes(cell.subject, one_sided)
            details["coverage"] = coverage(graph, trials, run.hints)
            if settings.values == "ordinary" and not searched.out_of_time:
                details["caveats"] = find_caveats(session, trials)
        elif searched.failures and not trials.ended:
            details.update(self._value_cause(run, session, searched.failures[0], until))
        return cell.result(
            status, provider_share=loaded.provider_share, transient=session.transient, **details
        )

    def _value_cause(
        self, run: CellRun, session: RuntimeSession, failing: Probe, until: float | None
    ) -> dict[str, Any]:
        """The fields that say what about its values makes a probe fail. A hook's values are not ours to explain."""
        if session.graph.answers.facts.has_input_hook:
            return {"values": describe(failing.values) or None}
        trials = Trials(session.graph.signature, session.attempt)
        now = time.monotonic()
        trials.deadline = min(max(until or math.inf, now + 1), now + _SECONDS_FOR_VALUES)
        cause = find_value_cause(trials, failing, run.hints.values.thresholds if run.hints.values else ())
        if cause is None:
            return {"values": describe(failing.values) or None}
        return {"values": cause.matters, "simplest_values": cause.simplest}


def _failure(cell: Cell, stage: str, failure: LibraryError | WorkerLost, who: str) -> Result:
    if isinstance(failure, WorkerLost):
        return cell.result("fail", stage=stage, message=f"{who} {failure}", transient=failure.transient)
    return cell.result("fail", stage=failure.stage or stage, message=str(failure))
