"""What the engine says while it works. The terminal, the log and pytest each render these events."""

import abc
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar


class Event(abc.ABC):
    """One step of a run. Its text is a line for a person, and it is logged at `level`."""

    level: ClassVar[int] = logging.INFO

    @abc.abstractmethod
    def __str__(self) -> str: ...


Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener that shows nothing."""


@dataclass(frozen=True)
class BuildingStack(Event):
    """A pinned environment is being installed, which can take minutes."""

    stack: str
    gigabytes: float

    def __str__(self) -> str:
        return f"Building stack {self.stack} (up to {self.gigabytes} GB, first use only)"


@dataclass(frozen=True)
class Notice(Event):
    """Something that a user should know, and that changes no result."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Preparing(Event):
    """A `stage` in the work on a `model` that comes before it has cells, such as running its script."""

    model: str
    stage: str

    def __str__(self) -> str:
        return f"{self.model}: {self.stage}"


@dataclass(frozen=True)
class CellEvent(Event):
    """A step in the work on one cell, which `cell` names."""

    cell: str


@dataclass(frozen=True)
class Exporting(CellEvent):
    """An exporter has been given the model."""

    def __str__(self) -> str:
        return f"{self.cell}: exporting"


@dataclass(frozen=True)
class Rewriting(CellEvent):
    """A `tool` has been given the graph."""

    tool: str

    def __str__(self) -> str:
        return f"{self.cell}: running {self.tool}"


@dataclass(frozen=True)
class Planning(CellEvent):
    """The sizes at which the model or the graph changes are now looked for."""

    def __str__(self) -> str:
        return f"{self.cell}: finding the sizes at which it changes"


@dataclass(frozen=True)
class Searching(CellEvent):
    """The search has tried `tried` shapes of at most `most`."""

    level = logging.DEBUG
    tried: int
    most: int

    def __str__(self) -> str:
        return f"{self.cell}: searching, {self.tried} of {self.most} shapes"


@dataclass(frozen=True)
class Found(CellEvent):
    """The cell has a `finding`, which no diagnosis will change."""

    finding: str

    def __str__(self) -> str:
        return f"{self.cell}: {self.finding}"


@dataclass(frozen=True)
class Diagnosing(CellEvent):
    """The cause of the cell's finding is now looked for."""

    def __str__(self) -> str:
        return f"{self.cell}: diagnosing"


@dataclass(frozen=True)
class Repairing(CellEvent):
    """A `step` toward a graph without the cell's finding: a plan is tried, or verified."""

    step: str

    def __str__(self) -> str:
        return f"{self.cell}: {self.step}"


@dataclass(frozen=True)
class Finished(CellEvent):
    """The cell has its result."""

    verdict: str
    cached: bool

    def __str__(self) -> str:
        return f"{self.cell}: {self.verdict}" + (" (cached)" if self.cached else "")
