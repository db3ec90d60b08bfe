"""A folder of cases and its record, run for a test runner that asks for one cell at a time."""

import contextlib
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path

from everyshape.atlas.catalog import is_in_atlas
from everyshape.conformance.matrix import registry_cells, shard
from everyshape.engine.cell import Cell
from everyshape.engine.workspace import Workspace
from everyshape.events import Listener
from everyshape.options import Options
from everyshape.registry import case_files, load_cases, load_known
from everyshape.results.record import Record, update_record
from everyshape.results.record_match import RecordMatch, match_record
from everyshape.results.result import Key, Result
from everyshape.scheduler.runner import Runner
from everyshape.spec.errors import InputError
from everyshape.stacks.catalog import find_runtime
from everyshape.table.pages import write_pages


class Suite(contextlib.AbstractContextManager["Suite"]):
    """The cells of a folder of cases, which run in the background once the first is asked for."""

    def __init__(
        self,
        cases_folder: Path,
        record_folder: Path,
        names: Sequence[str],
        options: Options,
        which_shard: str | None,
        cache: bool,
        listener: Listener,
    ) -> None:
        self.cases_folder, self.record_folder = cases_folder, record_folder
        if not case_files(cases_folder):
            raise InputError(f"there are no case files in {cases_folder}: check the path")
        selection = load_cases(names, cases_folder)
        self.broken = selection.broken
        self._workspace = Workspace(options, listener)
        self.cells = registry_cells(selection.subjects, options, self._workspace.interpreters)
        if selection.subjects and not self.cells:
            raise InputError("no target of the matrix fits these options: drop one, or drop --matrix")
        if which_shard:
            self.cells = shard(self.cells, which_shard)
        self.cells.sort(key=lambda cell: cell.target.order()[:2])
        self.record = Record(record_folder)
        self._runner = Runner(self._workspace, self.record, cache)
        self._futures: dict[Key, Future[Result]] = {}
        self._thread: threading.Thread | None = None
        self._latest: Cell | None = None

    def __exit__(self, *exception: object) -> None:
        self._workspace.workers.close()
        if self._thread:
            self._thread.join()
        self._workspace.close()

    def result(self, cell: Cell, selected: Iterable[Cell], whole: bool) -> Result:
        """One cell's result. Cells share exports only within a run, so other `selected` ones start along with it.

        With `whole` that is all of them. Else other processes take part, and it is those of one case and torch.
        """
        if cell.key not in self._futures:
            chosen = {
                other.key: other
                for other in [*selected, cell]
                if other.key not in self._futures
                and (
                    whole
                    or (other.problem.name, other.target.torch) == (cell.problem.name, cell.target.torch)
                )
            }
            if self._thread:
                self._thread.join()
            if self._latest and self._latest.target.torch != cell.target.torch:
                self._workspace.finish_torch(self._latest, remove=False)
            self._latest = cell
            self._futures.update({key: Future() for key in chosen})
            self._thread = threading.Thread(target=self._run, args=[list(chosen.values())], daemon=True)
            self._thread.start()
        return self._futures[cell.key].result()

    def lacks_comparison(self, result: Result) -> bool:
        """Whether a cell proves nothing against the record. A GPU is not expected of any machine."""
        recorded = self.record.get(result.key)
        if find_runtime(result.runtime).driver:
            return False
        if result.status == "skip":
            return recorded is None or recorded.status != "skip" or result.transient
        return match_record(result, recorded) is RecordMatch.NO_RECORD

    def _run(self, cells: Sequence[Cell]) -> None:
        try:
            self._runner.run(cells, lambda cell, result: self._futures[cell.key].set_result(result))
        except BaseException as error:
            for future in self._futures.values():
                if not future.done():
                    future.set_exception(error)


def write_record(cases_folder: Path, record_folder: Path, results: Sequence[Result]) -> None:
    """Store the results, drop those of workarounds that their case no longer has, and rebuild the pages."""
    subjects = load_cases(root=cases_folder).subjects
    variants = {subject.id: subject.variants for subject in subjects}
    valid = [result for result in results if result.status != "invalid"]
    update_record(record_folder, valid, lambda old: old.variant not in variants.get(old.case, [old.variant]))
    recorded = Record(record_folder).results()
    generated = load_known({result.case for result in recorded if is_in_atlas(result.case)} - variants.keys())
    write_pages(record_folder, recorded, [*subjects, *generated.subjects])
