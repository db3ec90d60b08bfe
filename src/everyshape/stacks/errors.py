"""The ways in which a stack or a worker can let a run down."""

from typing import Any


class Unavailable(Exception):
    """A stack or a runtime cannot be used on this machine. Its cells are skipped with this reason."""


class HarnessBug(RuntimeError):
    """An error in everyshape itself. It is raised, and never recorded as a verdict."""


class Cancelled(Exception):
    """The run is being shut down."""


class LibraryError(Exception):
    """torch or a runtime raised."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details


class WorkerLost(Exception):
    """A worker died. `transient` where the machine may be the cause: a time-out, or a kill for memory."""

    def __init__(self, message: str, transient: bool) -> None:
        super().__init__(message)
        self.transient = transient
