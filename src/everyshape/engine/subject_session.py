"""Run the cells of one subject on one torch, which share the reference's answers and each graph."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from everyshape.engine.answers import Answers
from everyshape.engine.binding import Binding
from everyshape.engine.cell import Cell
from everyshape.engine.cell_search import CellRun, CellSearch
from everyshape.engine.dims import compare_dims
from everyshape.engine.graphs.after_tool import GraphAfterTool
from everyshape.engine.graphs.base import Graph
from everyshape.engine.hints import HintFinder
from everyshape.engine.judge import Judge
from everyshape.engine.references.base import ReferenceLost
from everyshape.engine.runtime_session import RuntimeSession
from everyshape.engine.workspace import Workspace
from everyshape.protocol.errors import LibraryError, Unavailable, WorkerLost
from everyshape.results.platforms import this_platform
from everyshape.results.result import EAGER, Result
from everyshape.search.probe import Probe
from everyshape.spec.domain import format_sizes
from everyshape.spec.errors import InputError
from everyshape.stacks.catalog import at_least

# The host, the reference and the runtime each hold the inputs, and one of them holds a copy.
_COPIES = 4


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

    def __init__(self, workspace: Workspace, has_one_cell: bool = False) -> None:
        self._workspace, self._has_one_cell = workspace, has_one_cell
        self._open_reference, self._open_graph = contextlib.ExitStack(), contextlib.ExitStack()
        self._answers: Answers | None = None
        self._graph: Graph | None = None
        self._hints = HintFinder()
        # The run that began last. After Ctrl-C it tells what had been found.
        self.latest: CellRun | None = None
        # Exports at other opsets, and workarounds, often give the very graph that has passed already.
        self._passed: dict[str, Result] = {}

    def __exit__(self, *exception: object) -> None:
        self._open_graph.close()
        self._open_reference.close()
        if self._answers:
            self._answers.forget()

    @contextlib.contextmanager
    def run(self, cell: Cell, replay: Sequence[Probe] = (), until: float | None = None) -> Iterator[CellRun]:
        """Run one cell. `until`, on the clock of time.monotonic, is when its search should end."""
        run = self.latest = CellRun(cell, cell.result("skip"))
        known: dict[str, Any] = {"platform": this_platform()}
        with contextlib.ExitStack() as alive:
            try:
                known["versions"] = self._workspace.versions(cell)
                known["torch"] = known["versions"].get("torch", cell.torch)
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
                run.graph.answers.are_reused = True  # By diagnosis and repair.
                known.update(opset=run.graph.opset, example=run.graph.signature.example)
                if run.graph.example.name != EAGER:
                    known.update(reference=run.graph.example.name)
            result = cell.graph_source.revised(result)
            notes = [*cell.notes, *result.notes]
            if extras := cell.subject.extras:
                notes, known["inferred"] = [*extras.notes, *notes], list(extras.inferred)
                if extras.no_reference and result.status == "pass":
                    known.update(status="inconclusive", message=extras.no_reference)
            run.result, run.has_verdict = dataclasses.replace(result, notes=notes, **known), True
            yield run

    def _run(
        self, run: CellRun, alive: contextlib.ExitStack, replay: Sequence[Probe], until: float | None
    ) -> Result:
        workspace, cell, settings = self._workspace, run.cell, self._workspace.settings
        case = cell.subject.case
        if cell.reference.has_torch_model:
            torch = workspace.torch_of(cell)
            if case.min_torch and not at_least(torch.torch, case.min_torch):
                return cell.result("skip", message=f"the case needs torch {case.min_torch} or later")
            if reason := cell.graph_source.why_unusable(cell, torch) or torch.lacks(case.requires):
                return cell.result("skip", message=reason)
            workspace.workers.prepare(torch, cell.preload)
        check_memory(cell, settings.memory)
        workspace.require_runtime(cell.runtime)

        graph = run.graph = self._graph_for(cell)
        run.judge = judge = Judge(case, graph.answers, settings.rtol, settings.atol)
        version = workspace.interpreters.hosting(cell.runtime).version(*cell.runtime.package)
        judge.one_pass_variance = not at_least(version or "latest", cell.runtime.one_pass_variance_before)
        if graph.failure:
            return _failure(cell, "export", graph.failure, f"the {graph.exporter.name} exporter")
        for tool in cell.after:
            graph = run.graph = alive.enter_context(GraphAfterTool(graph, tool, cell))
            graph.make()
            if graph.failure:
                return _failure(cell, "tool", graph.failure, tool.name)
        run.session = session = alive.enter_context(RuntimeSession(graph, cell.runtime, graph.bind(), judge))
        if graph.info is None:
            return self._load(run, session) or CellSearch(run, session, judge, self._hints).result(
                replay, until
            )

        # A graph that has passed need not be loaded again, and only one that is not ours needs its binding tried.
        is_ours = graph.before_tools.is_repeatable
        unloaded = None if is_ours else self._load(run, session)
        binding = graph.bind() if is_ours or unloaded else session.settle_binding()
        judge.lacking = binding.lacking(list(graph.example.outputs))
        judge.missing = _missing_outputs(graph, binding, judge.lacking)
        judge.allow_for(graph)
        graph.answers.are_reused |= judge.reduced is not None
        if cell.after and judge.reduced and (earlier := self._fault_before_tools(run, alive, replay, until)):
            return earlier
        dims = compare_dims(graph.signature, graph.info, binding, graph.assumptions.ranges)
        run.hints = self._hints.find(graph, dims, judge.reduced is not None)
        runtime = [cell.runtime.name, cell.runtime.python]
        same = repr([graph.info.digest, runtime, graph.signature.example, run.hints, replay])
        if same in self._passed:
            after = [tool.name for tool in cell.after]
            return dataclasses.replace(
                self._passed[same], variant=cell.variant, exporter=cell.target.exporter, after=after
            )
        unloaded = self._load(run, session) if is_ours else unloaded
        result = unloaded or CellSearch(run, session, judge, self._hints).result(replay, until)
        notes = [*_swap_notes(graph, result), *graph.notes, *dims.notes, *result.notes]
        names = None if is_ours or not graph.example.outputs else binding.describe(graph.info) or None
        result = dataclasses.replace(result, notes=notes, graph_dims=dims.declared, binding=names)
        if result.status == "pass":
            self._passed[same] = result
        return result

    def _fault_before_tools(
        self, run: CellRun, alive: contextlib.ExitStack, replay: Sequence[Probe], until: float | None
    ) -> Result | None:
        """A narrowed graph's limits would excuse some of its export's faults, so that is searched first."""
        exported = CellRun(dataclasses.replace(run.cell, after=()), run.result)
        with contextlib.ExitStack() as searched:
            result = self._run(exported, searched, replay, until)
            if not result.is_finding:
                return None
            alive.enter_context(searched.pop_all())
        # Diagnosis goes on with the export's own parts.
        vars(run).update(vars(exported), cell=run.cell)
        notes = [*result.notes, "this is the graph as it was exported, before any tool has run"]
        return dataclasses.replace(result, after=[tool.name for tool in run.cell.after], notes=notes)

    def _load(self, run: CellRun, session: RuntimeSession) -> Result | None:
        """The cell's result, where its graph cannot be searched."""
        try:
            run.loaded = loaded = session.load()
        except (LibraryError, WorkerLost) as failure:
            return _failure(run.cell, "load", failure, run.cell.runtime.name)
        if loaded.skip:
            return run.cell.result("skip", message=loaded.skip, provider_share=loaded.provider_share)
        return None

    def _graph_for(self, cell: Cell) -> Graph:
        if self._answers is None:
            with contextlib.ExitStack() as opening:
                reference = opening.enter_context(cell.reference(self._workspace, cell))
                self._answers = Answers(reference, cell.subject.case, self._workspace.settings.seed)
                self._answers.are_reused = not self._has_one_cell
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


def _missing_outputs(graph: Graph, binding: Binding, lacking: Sequence[str]) -> str | None:
    """A published file may leave outputs out. One that is held to declared inputs, or has strange outputs, may not."""
    assert graph.info is not None
    counted = ", ".join(repr(name) for name in lacking if not graph.answers.is_ignored(name))
    strange = [
        theirs for theirs, ours in zip(graph.info.outputs, binding.outputs, strict=False) if ours is None
    ]
    extras = graph.cell.subject.extras
    if not counted or (extras and extras.inferred and not strange):
        return None
    others = (
        f", and its {', '.join(strange)} is like none of the model's: say what it is with --map, or"
        if strange
        else ":"
    )
    return f"the graph lacks output {counted}{others} leave that out with --ignore"


def _swap_notes(graph: Graph, result: Result) -> list[str]:
    if not (graph.swapped and result.is_finding):
        return []
    pairs = ", ".join(f"{name} is really {ours}" for name, ours in graph.swapped.items())
    return [
        f"the graph's names are swapped: {pairs}. input_names and output_names go by position, not by key"
    ]


def _failure(cell: Cell, stage: str, failure: LibraryError | WorkerLost, who: str) -> Result:
    if isinstance(failure, WorkerLost):
        return cell.result("fail", stage=stage, message=f"{who} {failure}", transient=failure.transient)
    return cell.result("fail", stage=failure.stage or stage, message=str(failure))
