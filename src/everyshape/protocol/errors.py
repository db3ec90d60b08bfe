"""The ways in which a stack, a library or a worker can let a run down."""

from __future__ import annotations

from typing import Literal

from everyshape.protocol.place import Place


class Unavailable(Exception):
    """A stack, an exporter or a runtime cannot be used on this machine. Its cells are skipped with this reason."""


class HarnessBug(RuntimeError):
    """An error in everyshape itself. It is raised, and never recorded as a verdict."""


class Cancelled(Exception):
    """The run is being shut down."""


class LibraryError(Exception):
    """An error that torch, a runtime or the model raised: the only kind that becomes a verdict.

    `raised` is the name of the outermost error's class. `stage` is set where it is not that of the request.
    """

    def __init__(
        self,
        message: str,
        place: Place | None = None,
        raised: str = "",
        stage: Literal["export"] | None = None,
    ) -> None:
        super().__init__(message)
        self.place, self.raised, self.stage = place, raised, stage


class WorkerLost(Exception):
    """A worker died. It is `transient` where the machine may be the cause: a time-out, or a kill for memory."""

    def __init__(self, message: str, transient: bool, from_outside: bool = False) -> None:
        super().__init__(message)
        self.transient, self.from_outside = transient, from_outside
