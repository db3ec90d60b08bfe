"""Check the cells of one problem on one torch, which share the reference's answers and each graph."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from everyshape.engine.answers import Answers
from everyshape.engine.cell import Cell
from everyshape.engine.comparator import Comparator, Comparisons
from everyshape.engine.dims import DimReport, compare_dims
from everyshape.engine.factories import new_graph, new_reference
from everyshape.engine.graphs.base import Graph
from everyshape.engine.graphs.exports import GraphAfterTool
from everyshape.engine.graphs.files import describe_file
from everyshape.engine.references.base import ReferenceLost
from everyshape.engine.runtime_session import RuntimeSession
from everyshape.engine.second_run import add_second_run
from everyshape.engine.workspace import Workspace
from everyshape.evidence import BadReference, Entry, Evidence, Failed, Gap, Missing, Skipped, UnsureOrigin
from everyshape.graph_sources import ScriptFile
from everyshape.plan.sizes import HintFinder, asked_replay
from everyshape.plan.steering import Steering
from everyshape.protocol.errors import LibraryError, Unavailable, WorkerLost
from everyshape.protocol.tensor import is_narrower
from everyshape.results.platforms import this_platform
from everyshape.results.private import without_home
from everyshape.results.result import EAGER, Result, Stage
from everyshape.run.far import FarSearch, look_ahead
from everyshape.run.result import result_of
from everyshape.run.searching import CellRun, GraphSearch
from everyshape.search.probe import Probe
from everyshape.search.recipes import ValueHints
from everyshape.spec.domain import format_sizes
from everyshape.spec.errors import InputError
from everyshape.spec.signature import Signature
from everyshape.stacks.catalog import at_least
from everyshape.verdict import verdict

# The host, the reference and the runtime each hold the inputs, and one of them holds a copy.
_COPIES = 4
_BY_POSITION = "input_names and output_names go by position, not by key"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with every result so far and any cell that it is of. Those that are not final are `unfinished`."""

    def __init__(self, outcomes: Sequence[tuple[Cell | None, Result]]) -> None:
        super().__init__()
        self.outcomes = list(outcomes)


class _Stop(Exception):
    """The check cannot go on, for a reason that is evidence."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry


class ProblemSession(contextlib.AbstractContextManager["ProblemSession"]):
    """The owner of one problem's reference and of its latest graph. Give it cells in order of variant and source."""

    def __init__(self, workspace: Workspace, has_one_cell: bool = False) -> None:
        self._workspace, self._has_one_cell = workspace, has_one_cell
        self._open_reference, self._open_graph = contextlib.ExitStack(), contextlib.ExitStack()
        self._answers: Answers | None = None
        self._graph: Graph | None = None
        self._hints = HintFinder()
        # Exports at other opsets, and workarounds, often give the very graph that has passed already.
        self._passed: dict[str, list[Entry]] = {}
        # The run that began last. After Ctrl-C it tells what had been found.
        self.latest: CellRun | None = None

    def __exit__(self, *exception: object) -> None:
        self._open_graph.close()
        self._open_reference.close()
        if self._answers:
            self._answers.forget()

    @contextlib.contextmanager
    def run(self, cell: Cell, replay: Sequence[Probe] = (), until: float | None = None) -> Iterator[CellRun]:
        """Check one cell. `until`, on the clock of `time.monotonic`, is when its search should end."""
        run = self.latest = new_run(cell)
        with contextlib.ExitStack() as alive:
            try:
                self._check(run, alive, replay, until)
            except _Stop as stop:
                run.evidence.add(stop.entry)
            except Unavailable as reason:
                run.evidence.add(Skipped(without_home(str(reason)), transient=True))
            except InputError as error:
                run.evidence.add(BadReference(str(error)))
            except ReferenceLost as loss:
                run.evidence.add(BadReference(str(loss), loss.sizes, loss.transient))
            if self._answers:
                self._answers.are_reused = True  # By diagnosis and repair.
            run.finished = result_of(cell.key, run.evidence)
            yield run

    def _check(
        self, run: CellRun, alive: contextlib.ExitStack, replay: Sequence[Probe], until: float | None
    ) -> None:
        """The whole check of one cell."""
        cell, evidence = run.cell, run.evidence
        self._require_its_parts(run)
        domain = cell.problem.inputs.whole_domain()
        replay = [
            *asked_replay(self._workspace.options, cell.problem.inputs),
            *(p for p in replay if p.sizes in domain),
        ]

        if self._script_narrows(cell) and self._has_fault_in_float32(
            cell.as_exported, run, alive, replay, until
        ):
            return
        graph = run.graph = self._graph_for(cell)
        comparator = Comparator.of(graph)
        run.comparisons = Comparisons(comparator)
        _describe_graph(evidence, graph)
        _stop_at(graph.failure, "export", f"the {graph.exporter.name} exporter")
        for tool in cell.after:
            graph = run.graph = alive.enter_context(GraphAfterTool(graph, tool, cell))
            graph.make()
            _stop_at(graph.failure, "tool", tool.name)

        session = run.session = alive.enter_context(RuntimeSession(graph, cell.runtime, graph.bind()))
        # Only a graph that is not ours needs its names tried, and only one that has not passed yet needs loading.
        is_ours = graph.artifact is not None and graph.before_tools.is_repeatable
        if not is_ours:
            _load(session, evidence)
        if graph.artifact:
            comparator, dims = self._bind(run, session, comparator, is_ours)
            served = comparator.served
            far = run.far = alive.enter_context(
                FarSearch(graph, session.binding, served.values if served else ())
            )
            run.hints = self._hints.find(graph, session.binding, dims, served, far.near_points())
            before_tools = dataclasses.replace(cell, after=(), export_is_judged=True)
            is_narrowed = cell.after and comparator.reduced and not cell.export_is_judged
            if is_narrowed and self._has_fault_in_float32(before_tools, run, alive, replay, until):
                return
        same = repr(
            [
                graph.artifact and graph.artifact.digest,
                cell.runtime,
                graph.signature.example,
                run.hints,
                replay,
            ]
        )
        if graph.artifact and same in self._passed:
            evidence.add(*self._passed[same])
            return
        earlier = len(list(evidence))
        if is_ours:
            _load(session, evidence)
        if graph.artifact:
            try:
                comparator = add_second_run(session, comparator, alive)
            except (LibraryError, WorkerLost) as failure:
                text = f"it could not be run with the rounding that it will be served with: {failure}"
                evidence.add(Gap(Missing.ROUNDING, text))
        # A runtime that keeps its graph to itself is bound to nothing, and gets its far sizes here.
        run.far = run.far or alive.enter_context(FarSearch(graph, session.binding))
        steering = (
            self._hints.steering(graph, session.binding) if run.hints.values else Steering(ValueHints())
        )
        GraphSearch(run, session, replay, until).run(comparator, steering)
        if verdict(evidence).status == "pass":
            self._passed[same] = list(evidence)[earlier:]
        elif graph.swapped:
            pairs = ", ".join(f"{name} is really {ours}" for name, ours in graph.swapped.items())
            evidence.note([f"the graph's names are swapped: {pairs}. {_BY_POSITION}"])

    def _require_its_parts(self, run: CellRun) -> None:
        workspace, cell, case = self._workspace, run.cell, run.cell.problem.case
        versions = workspace.versions(cell)
        run.evidence.describe(versions=versions, torch=versions.get("torch", cell.torch))
        if cell.problem.has_torch_model:
            torch = workspace.torch_of(cell)
            if case and case.min_torch and not at_least(torch.torch, case.min_torch):
                raise _Stop(Skipped(f"the case needs torch {case.min_torch} or later"))
            reason = cell.graph_source.why_unusable(torch, cell.has_patch) or torch.lacks(
                case.requires if case else ()
            )
            if reason:
                raise _Stop(Skipped(reason))
            workspace.workers.prepare(torch, cell.preload)
        check_memory(cell.problem.inputs.signature, workspace.options.memory)
        workspace.require_runtime(cell.runtime)

    def _graph_for(self, cell: Cell) -> Graph:
        if self._answers is None:
            with contextlib.ExitStack() as opening:
                reference = opening.enter_context(new_reference(self._workspace, cell))
                self._answers = Answers(reference, cell.problem.inputs, self._workspace.options.seed)
                self._answers.are_reused = not self._has_one_cell
                if self._answers.dry_runs:
                    opening.enter_context(self._answers.dry_runs)
                look_ahead(self._answers)
                self._open_reference = opening.pop_all()
        latest = self._graph and (self._graph.cell.variant, self._graph.cell.graph_source)
        if self._graph is None or latest != (cell.variant, cell.graph_source):
            self._graph = None
            self._open_graph.close()
            graph = self._open_graph.enter_context(new_graph(self._workspace, cell, self._answers))
            graph.make()
            graph.fix_noise()
            self._graph = graph
        return self._graph

    def _bind(
        self, run: CellRun, session: RuntimeSession, comparator: Comparator, is_ours: bool
    ) -> tuple[Comparator, DimReport]:
        """Settle what the graph's names stand for, and from that how to compare it and what it says of the dims."""
        graph = session.graph
        if not is_ours:
            session.settle_binding()
            if graph.example.outputs:
                run.evidence.describe(binding=session.binding.describe(graph.described) or None)
        comparator = comparator.bound_to(graph, session.binding)
        run.comparisons = Comparisons(comparator)
        graph.answers.are_reused |= comparator.reduced is not None
        dims = compare_dims(graph.signature, graph.described, session.binding, graph.guards.ranges)
        run.evidence.note([*graph.notes, *dims.notes])
        run.evidence.describe(graph_dims=dims.declared)
        return comparator, dims

    def _script_narrows(self, cell: Cell) -> bool:
        source = cell.graph_source
        if cell.export_is_judged or not (isinstance(source, ScriptFile) and source.exported):
            return False
        return is_narrower(
            *(describe_file(self._workspace, path).precision for path in (source.path, source.exported))
        )

    def _has_fault_in_float32(
        self,
        earlier: Cell,
        run: CellRun,
        alive: contextlib.ExitStack,
        replay: Sequence[Probe],
        until: float | None,
    ) -> bool:
        """A narrowed graph's limits would excuse some of its export's faults, so the export is searched first.

        Where it has one, the run goes on with the export's own evidence and parts.
        """
        with contextlib.ExitStack() as searched:
            exported = searched.enter_context(self.run(earlier, replay, until))
            self.latest = run
            if not exported.result.is_finding:
                return False
            alive.enter_context(searched.pop_all())
        vars(run).update(vars(exported), cell=run.cell)
        run.evidence.describe(versions=self._workspace.versions(run.cell), file=run.cell.graph_source.file)
        run.evidence.note(["this is the graph as it was exported, before it was converted"])
        return True


def new_run(cell: Cell) -> CellRun:
    """A run with what is known of a cell before anything has started."""
    run, spec = CellRun(cell, Evidence(cell.problem.known)), cell.problem.inputs
    run.evidence.note(cell.notes)
    run.evidence.describe(platform=this_platform(), file=cell.graph_source.file)
    if spec.is_inferred:
        run.evidence.describe(inferred=spec.as_flags(), assumptions=list(spec.assumptions))
    return run


def interrupted_result(run: CellRun) -> Result:
    if run.finished is None:
        return run.so_far()
    if not run.finished.is_finding:
        return run.finished
    notes = [*run.finished.notes, "interrupted after the search, so the diagnosis may be missing"]
    return dataclasses.replace(run.finished, notes=notes, unfinished=True)


def check_memory(signature: Signature, cap: int) -> None:
    """Raises InputError where the largest inputs cannot fit, before anything is allocated."""
    largest = signature.domain.nearest(signature.domain.highest) or signature.example
    if signature.bytes_at(largest) * _COPIES > cap:
        raise InputError(
            f"at {format_sizes(largest)} the inputs take {signature.bytes_at(largest) / 2**30:.3g} GiB, and "
            f"{_COPIES} copies would pass the memory cap of {cap / 2**30:.3g} GiB: narrow the ranges, or raise --memory"
        )


def _describe_graph(evidence: Evidence, graph: Graph) -> None:
    evidence.describe(opset=graph.opset, example=graph.signature.example)
    if graph.example.name != EAGER:
        evidence.describe(reference=graph.example.name)
    nodes = len(graph.artifact.random_nodes) if graph.artifact else 0
    if nodes and graph.example.draws not in (0, nodes):
        counts = f"The model draws noise {graph.example.draws} times and the graph in {nodes} nodes"
        evidence.add(
            UnsureOrigin(f"{counts}, so the draws may not be the same: pass the noise in as an input")
        )


def _load(session: RuntimeSession, evidence: Evidence) -> None:
    try:
        loaded = session.load()
    except (LibraryError, WorkerLost) as failure:
        _stop_at(failure, "load", session.runtime.name)
        raise
    evidence.describe(provider_share=loaded.provider_share)
    if loaded.skip:
        raise _Stop(Skipped(loaded.skip))
    evidence.note(loaded.notes)


def _stop_at(failure: LibraryError | WorkerLost | None, stage: Stage, who: str) -> None:
    if isinstance(failure, WorkerLost):
        raise _Stop(Failed(stage, f"{who} {failure}", failure.transient))
    if failure:
        raise _Stop(Failed(failure.stage or stage, str(failure)))
