"""Schedule cells over threads, through the cache, the engine and diagnosis."""

import collections
import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

from everyshape.api.cache import Entry, needs_a_worker_to_identify
from everyshape.diagnose.diagnosis import diagnose
from everyshape.diagnose.folders import folder_name
from everyshape.diagnose.reproducer import SCRIPT, write_reproducer
from everyshape.engine.cell import Cell
from everyshape.engine.lab import Lab
from everyshape.engine.oracle import EagerLost
from everyshape.engine.session import Examination, Session
from everyshape.report.bug_report import describe_finding
from everyshape.results.result import Key, Result
from everyshape.search.probe import Probe
from everyshape.spec.errors import InputError
from everyshape.stacks.catalog import RUNTIMES
from everyshape.stacks.errors import LibraryError, Unavailable, WorkerLost

OnResult = Callable[[Cell, Result], None]
_T = TypeVar("_T")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclasses.dataclass
class Runner:
    """`record` supplies the counterexamples to replay. Reproducers are written under `reproducers`."""

    lab: Lab
    record: Mapping[Key, Result] = dataclasses.field(default_factory=dict)
    jobs: int | None = None
    cache: bool = True
    reproducers: Path | None = None
    remove_stacks: bool = False

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"jobs must be 1 or more, not {self.jobs}")
        budget = self.lab.settings.budget
        self._ends = None if budget is None else time.monotonic() + budget
        self._reporting = threading.Lock()

    def run(self, cells: Sequence[Cell], on_result: OnResult = lambda cell, result: None) -> list[Result]:
        """One result per cell, in their order. `on_result` is called as each is known, one call at a time."""
        results: dict[Key, Result] = {}

        def report(cell: Cell, result: Result) -> None:
            with self._reporting:
                results[cell.key] = result
                on_result(cell, result)

        batches = _grouped(cells, _torch_of)
        for batch in batches:
            self._run_batch(batch, report)
            if len(batches) > 1 or self.remove_stacks:
                self.lab.finish_torch(batch[0], remove=self.remove_stacks)
        return [results[cell.key] for cell in cells]

    def _run_batch(self, cells: Sequence[Cell], report: OnResult) -> None:
        jobs = self.jobs or min(usable_cores(), 8)
        groups = _grouped(cells, lambda cell: cell.subject.id)
        if len(groups) < jobs:
            groups = _grouped(cells, lambda cell: (cell.subject.id, cell.target.exporter))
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
                self.lab.workers.close()
                raise
        # A time-out or a kill for memory may have been caused by the other jobs.
        for cell in doubtful:
            self._run_group([cell], report)

    def _run_group(self, cells: Sequence[Cell], report: OnResult) -> None:
        session = Session(self.lab, identify=self.cache and needs_a_worker_to_identify(cells[0]))
        ordered = [cell for same in _grouped(cells, lambda c: (c.variant, c.target[1:3])) for cell in same]
        with contextlib.closing(session):
            for index, cell in enumerate(ordered):
                replay = [*self.lab.settings.replay, *self._replay(cell)]
                entry = self._entry(session, cell, replay)
                result = entry.read() if entry else None
                if result is None or self._lacks_its_reproducer(result):
                    now = time.monotonic()
                    until = None if self._ends is None else now + (self._ends - now) / (len(ordered) - index)
                    with session.examine(cell, replay, until) as exam:
                        result = self._with_reproducer(exam, diagnose(exam, until))
                    if entry:
                        entry.write(result)
                report(cell, result)

    def _replay(self, cell: Cell) -> list[Probe]:
        recorded = self.record.get(cell.key)
        names = cell.subject.case.signature.domain.ranges
        if (
            recorded is None
            or recorded.counterexample is None
            or recorded.counterexample.keys() != names.keys()
        ):
            return []
        contents = recorded.replay or {}
        sizes = {name: recorded.counterexample[name] for name in names}
        return [Probe.at(sizes, abs(contents.get("seed", 0)), contents.get("masks"))]

    def _entry(self, session: Session, cell: Cell, replay: Sequence[Probe]) -> Entry | None:
        if not self.cache or self._ends is not None or "pickle" in cell.subject.origin:
            return None
        # The engine meets the same trouble, and gives it its verdict.
        with contextlib.suppress(Unavailable, InputError, EagerLost, LibraryError, WorkerLost):
            if RUNTIMES[cell.target.runtime].driver:
                self.lab.require_runtime(RUNTIMES[cell.target.runtime])
            return Entry(self.lab, session, cell, replay)
        return None

    def _folder_for(self, result: Result) -> Path | None:
        if self.reproducers and self.lab.settings.diagnose and result.is_finding:
            return self.reproducers.absolute() / folder_name(result)
        return None

    def _lacks_its_reproducer(self, result: Result) -> bool:
        folder = self._folder_for(result)
        return folder is not None and not (result.reproducer == str(folder) and (folder / SCRIPT).is_file())

    def _with_reproducer(self, exam: Examination, result: Result) -> Result:
        folder = self._folder_for(result)
        if folder is None:
            return result
        try:
            write_reproducer(folder, exam, result, describe_finding)
        except (OSError, EagerLost) as trouble:
            return dataclasses.replace(result, notes=[*result.notes, f"no reproducer: {trouble}"])
        return dataclasses.replace(result, reproducer=str(folder))


def _torch_of(cell: Cell) -> object:
    return cell.target.torch, cell.python, RUNTIMES[cell.target.runtime].trains


def _grouped(items: Iterable[_T], key: Callable[[_T], object]) -> list[list[_T]]:
    groups: dict[object, list[_T]] = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
