"""The engine's events, for a terminal."""

import contextlib
import logging

from rich import progress
from rich.console import Console

from everyshape.events import CellEvent, Event, Finished
from everyshape.report.terminal import printable

_LONG_RUN_CELLS = 50


class Progress(contextlib.AbstractContextManager["Progress"]):
    """A listener that draws a bar on a terminal, and elsewhere prints a line at each tenth of a long run.

    With `verbose`, it prints everyshape's log instead of the bar.
    """

    def __init__(self, verbose: bool = False) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("starting", total=None)
        self._done, self._total, self._verbose = 0, 0, verbose
        self._showing = contextlib.ExitStack()

    def __enter__(self) -> "Progress":
        if self._verbose:
            logger, handler = logging.getLogger("everyshape"), logging.StreamHandler()
            handler.setFormatter(logging.Formatter("everyshape: %(message)s"))
            self._showing.callback(logger.setLevel, logger.level)
            self._showing.callback(logger.removeHandler, handler)
            logger.addHandler(handler)
            logger.setLevel(logging.INFO)
        elif self._console.is_terminal:
            self._showing.enter_context(self._bar)
        return self

    def __exit__(self, *exception: object) -> None:
        self._showing.close()

    def expect(self, cells: int) -> None:
        self._total = cells
        self._bar.update(self._task, total=cells)

    def __call__(self, event: Event) -> None:
        if not isinstance(event, CellEvent):
            if not self._verbose:
                self._console.print(printable(str(event)))
            return
        self._done += isinstance(event, Finished)
        self._bar.update(self._task, completed=self._done, description=printable(str(event)))
        long_and_piped = self._total >= _LONG_RUN_CELLS and not self._console.is_terminal
        if isinstance(event, Finished) and long_and_piped and self._done % (self._total // 10) == 0:
            self._console.print(f"{self._done} of {self._total} cells")
