"""One job's way from what the user named to its results."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from everyshape.api.job import Job
from everyshape.api.overwritten import Overwritten
from everyshape.api.planner import Planner
from everyshape.api.plans import plan
from everyshape.api.saving import Saver
from everyshape.atlas.unsafe_operators import note_unsafe_operators
from everyshape.diagnose.folders import default_reproducers
from everyshape.engine.cell import Cell
from everyshape.engine.cell_search import CellRun
from everyshape.engine.graphs.user_file import UserFile
from everyshape.engine.subject_session import check_memory
from everyshape.engine.unfinished import Interrupted
from everyshape.engine.workspace import Workspace
from everyshape.protocol.errors import Unavailable
from everyshape.results.result import Result
from everyshape.scheduler.runner import Runner, usable_cores
from everyshape.scheduler.targets import Choice
from everyshape.search.probe import Probe
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError


def check_job(
    workspace: Workspace,
    job: Job,
    choice: Choice,
    jobs: int | None,
    reproducers: Path | None,
    replay: Callable[[Case], Sequence[Probe]],
) -> list[tuple[Cell | None, Result]]:
    settings = workspace.settings
    with Overwritten(workspace, undoes=False) as overwritten, contextlib.ExitStack() as copies:
        saver = Saver(workspace, job, overwritten)
        workspace.settings = dataclasses.replace(settings, threads=min(usable_cores(), 8))
        planner = Planner(job, choice, workspace, overwritten)
        cells = plan(planner, copies)
        settled = [(None, result) for result in planner.settled]
        if not cells and not settled:
            raise InputError(f"--only {' '.join(job.only)} is in the name of no file or part")
        subjects = {cell.subject.id: cell.subject for cell in cells}
        saver.expect(cells)
        for cell in cells:
            check_memory(cell, settings.memory)
        at_once = min(len({(cell.subject.id, cell.target.exporter) for cell in cells}), jobs or len(cells))
        workspace.settings = dataclasses.replace(
            settings,
            threads=max(1, min(usable_cores() // max(at_once, 1), 8)),
            replay=tuple(probe for subject in subjects.values() for probe in replay(subject.case)),
        )
        folder = reproducers or default_reproducers()

        def on_run(run: CellRun) -> None:
            saver.keep(run)
            note_unsafe_operators(run)

        runner = Runner(workspace, jobs=jobs, cache=False, reproducers=folder, on_run=on_run)
        if cells and type(graph := cells[0].graph_source) is UserFile:
            with contextlib.suppress(Unavailable):  # Each cell is then skipped with the reason.
                graph.describe(workspace)
        try:
            outcomes = list(zip(cells, runner.run(cells), strict=True))
        except Interrupted as interrupted:
            interrupted.outcomes += settled
            raise
        saver.save(outcomes)
        return [*outcomes, *settled]
