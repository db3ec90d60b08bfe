"""Schedule cells over threads, through the cache, the engine and diagnosis."""

import collections
import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

from everyshape.diagnose.diagnosis import diagnose
from everyshape.diagnose.folders import folder_name
from everyshape.diagnose.reproducer import SCRIPT, with_reproducer
from everyshape.engine.cell import Cell
from everyshape.engine.workspace import Workspace, usable_cores
from everyshape.events import Finished
from everyshape.exporters import EXPORTERS
from everyshape.graph_sources import Export
from everyshape.protocol.errors import Unavailable
from everyshape.repair.repairing import DEFAULT_SECONDS, repair
from everyshape.report.bug_report import describe_finding
from everyshape.results.result import Key, Result
from everyshape.run.searching import CellRun
from everyshape.run.session import Interrupted, ProblemSession, interrupted_result, new_run
from everyshape.scheduler.cache import CacheEntry
from everyshape.scheduler.parts import settle_parts
from everyshape.scheduler.pruning import prune_cache
from everyshape.search.probe import Probe
from everyshape.spec.case import ORIGINAL

OnResult = Callable[[Cell, Result], None]
_T = TypeVar("_T")


@dataclasses.dataclass
class Runner:
    """The scheduler of one run's cells. `record` has the counterexamples to replay.

    Reproducers are written under `reproducers`. With `remove_stacks`, each torch stack goes when its cells are done.
    `on_run` gets each cell that ran, while its graph is still there. With `on_repair`, each finding in a case as it
    is written is repaired under its own exporter, and that gets the run of the graph that was verified.
    """

    workspace: Workspace
    record: Mapping[Key, Result] = dataclasses.field(default_factory=dict)
    cache: bool = True
    reproducers: Path | None = None
    remove_stacks: bool = False
    on_run: Callable[[CellRun], None] = lambda run: None
    on_repair: Callable[[CellRun], None] | None = None
    repair_seconds: float = DEFAULT_SECONDS

    def __post_init__(self) -> None:
        budget = self.workspace.options.budget
        self._ends = None if budget is None else time.monotonic() + budget
        self._reporting = threading.Lock()
        self._cut_short: dict[Key, CellRun] = {}

    def run(self, cells: Sequence[Cell], on_result: OnResult = lambda cell, result: None) -> list[Result]:
        """One result per cell, in their order. `on_result` is called as each is known, one call at a time.

        Raises Interrupted at Ctrl-C.
        """
        results: dict[Key, Result] = {}

        def report(cell: Cell, result: Result) -> None:
            with self._reporting:
                results[cell.key] = result
                self.workspace.emit(Finished(str(cell.key), result.verdict, result.cached))
                on_result(cell, result)

        batches = _grouped(cells, _torch_of)
        try:
            for batch in batches:
                self._run_batch(batch, report)
                if (len(batches) > 1 or self.remove_stacks) and batch[0].problem.has_torch_model:
                    self.workspace.finish_torch(batch[0], remove=self.remove_stacks)
        except KeyboardInterrupt:
            known = [
                results.get(c.key) or interrupted_result(self._cut_short.get(c.key) or new_run(c))
                for c in cells
            ]
            raise Interrupted(list(zip(cells, known, strict=True))) from None
        if not all(result.cached or result.status == "skip" for result in results.values()):
            prune_cache({Path(result.reproducer) for result in results.values() if result.reproducer})
        return [results[cell.key] for cell in cells]

    def _run_batch(self, cells: Sequence[Cell], report: OnResult) -> None:
        jobs = usable_cores(self.workspace.options.jobs)
        groups = _grouped(cells, lambda cell: cell.problem.name)
        if len(groups) < jobs:
            groups = _grouped(cells, lambda cell: (cell.problem.name, cell.target.exporter))
        doubtful: list[Cell] = []

        def first_try(cell: Cell, result: Result) -> None:
            if result.transient and result.status != "skip":
                doubtful.append(cell)
            else:
                report(cell, result)

        with ThreadPoolExecutor(jobs, thread_name_prefix="everyshape") as pool:
            try:
                for done in as_completed(
                    [pool.submit(self._run_group, group, first_try) for group in groups]
                ):
                    done.result()
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                self.workspace.workers.close()
                raise
        # A time-out or a kill for memory may have been caused by the other jobs.
        for cell in doubtful:
            self._run_group([cell], report)

    def _run_group(self, cells: Sequence[Cell], report: OnResult) -> None:
        ordered = [cell for same in _grouped(cells, lambda c: (c.variant, c.graph_source)) for cell in same]
        with (
            ProblemSession(self.workspace, has_one_cell=len(cells) == 1) as session,
            self._noting_its_end(session),
        ):
            for index, cell in enumerate(ordered):
                replay = self._replay(cell)
                entry = self._entry(cell, replay)
                result = entry.read() if entry else None
                if (
                    result is None
                    or self._lacks_its_reproducer(cell, result)
                    or self._is_repaired(cell, result)
                ):
                    now = time.monotonic()
                    until = None if self._ends is None else now + (self._ends - now) / (len(ordered) - index)
                    with self._running(session, cell, replay, until) as run:
                        self.on_run(run)
                        result, whole = diagnose(run, until)
                        run.finished = result
                        if folder := self._folder_for(cell, result):
                            result = with_reproducer(folder, run, describe_finding)
                        if entry and whole:
                            entry.write(result)
                        result = self._with_repair(run, result)
                elif self._folder_for(cell, result) is None:
                    result = dataclasses.replace(result, reproducer=None)
                report(cell, result)

    @contextlib.contextmanager
    def _noting_its_end(self, session: ProblemSession) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if session.latest:
                self._cut_short[session.latest.cell.key] = session.latest
            raise

    @contextlib.contextmanager
    def _running(
        self, session: ProblemSession, cell: Cell, replay: Sequence[Probe], until: float | None
    ) -> Iterator[CellRun]:
        """The run that gives a cell its verdict. For a problem of several calls, that may be the run of one."""
        with session.run(cell, replay, until) as run, contextlib.ExitStack() as alive:
            if cell.problem.calls:
                part, result = settle_parts(cell, run.result, self._run_alone)
                if part is not cell and result.is_finding and self._is_looked_into(result):
                    run = alive.enter_context(alive.enter_context(ProblemSession(self.workspace)).run(part))
                    result = dataclasses.replace(run.result, calls=result.calls)
                elif part is not cell or result.unsupported:
                    run = CellRun(part)
                run.finished = result
            yield run

    def _run_alone(self, cell: Cell) -> Result:
        with ProblemSession(self.workspace) as session, session.run(cell) as run:
            return run.result

    def _is_looked_into(self, result: Result) -> bool:
        """Of an operator that the exporter lacks there is no more to learn."""
        return bool(self.workspace.options.diagnosis_seconds or self.on_repair) and not result.unsupported

    def _is_repaired(self, cell: Cell, result: Result) -> bool:
        if result.lacks_its_operator or (result.exporter and not EXPORTERS[result.exporter].is_torchs):
            return False
        is_an_export = isinstance(cell.graph_source, Export) and cell.variant == ORIGINAL
        return self.on_repair is not None and is_an_export and result.is_finding and not result.transient

    def _with_repair(self, run: CellRun, result: Result) -> Result:
        if self.on_repair is None or not self._is_repaired(run.cell, result):
            return result
        run.finished, seconds = result, self.workspace.options.budget or self.repair_seconds
        return dataclasses.replace(
            result, repair=repair(run, [str(result.exporter)], None, seconds, self.on_repair)
        )

    def _replay(self, cell: Cell) -> list[Probe]:
        recorded = self.record.get(cell.key)
        names = cell.problem.inputs.signature.domain.ranges
        if (
            recorded is None
            or recorded.counterexample is None
            or len(cell.problem.calls) > 1  # The record has the sizes of one part.
            or recorded.counterexample.keys() != names.keys()
        ):
            return []
        return [Probe.replaying({name: recorded.counterexample[name] for name in names}, recorded.replay)]

    def _entry(self, cell: Cell, replay: Sequence[Probe]) -> CacheEntry | None:
        # The engine meets the same trouble, and gives it its verdict.
        with contextlib.suppress(Unavailable):
            if self.cache and cell.runtime.driver:
                self.workspace.require_runtime(cell.runtime)
            return CacheEntry.of(self.workspace, cell, replay) if self.cache else None
        return None

    def _folder_for(self, cell: Cell, result: Result) -> Path | None:
        is_told = result.is_finding and not result.lacks_its_operator
        if self.reproducers and self.workspace.options.diagnosis_seconds and is_told:
            return self.reproducers.absolute() / folder_name(cell.problem, result)
        return None

    def _lacks_its_reproducer(self, cell: Cell, result: Result) -> bool:
        folder = self._folder_for(cell, result)
        return folder is not None and not (result.reproducer == str(folder) and (folder / SCRIPT).is_file())


def _torch_of(cell: Cell) -> object:
    """What the cells of one batch share. Those of one problem among them then share a reference."""
    return cell.torch, cell.python, cell.runtime.stack.torch, cell.reference


def _grouped(items: Iterable[_T], key: Callable[[_T], object]) -> list[list[_T]]:
    groups: dict[object, list[_T]] = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
