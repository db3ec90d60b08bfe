"""What the check of one graph has tried, how that came out, and what it has left out. `verdict.py` weighs it."""

import enum
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from everyshape.results.result import Stage
from everyshape.search.probe import Probe
from everyshape.search.trials import Outcome


class Missing(enum.Enum):
    """Each way in which something can go untried or uncompared."""

    # A dynamic dim was compared at one size alone.
    DIM_NEVER_VARIED = enum.auto()
    # The model's path or an output's shape changes at a size that could not be run.
    EDGE = enum.auto()
    # An output of the graph was compared with nothing, and the user did not leave it out.
    GRAPH_OUTPUT = enum.auto()
    # A file of a script has no model to be compared with.
    REFERENCE = enum.auto()
    # Every output was empty, not finite or one constant, on every input; or the inputs hardly reach any output.
    INFORMATION = enum.auto()
    # Ctrl-C ended the search.
    END_OF_SEARCH = enum.auto()
    # Some sizes of a dim that did vary, for the model's cost, the time budget or a limit of this machine.
    SOME_SIZES = enum.auto()
    # Some inputs gave nothing that could be judged, as where rounding decides a shape.
    SOME_INPUTS = enum.auto()
    # One side of a branch on data, where forcing it gives another answer.
    SIDE = enum.auto()
    # One side of a branch on data, where forcing it raises or changes nothing, or a declared range rules it out.
    BRANCH = enum.auto()
    # An input kept the values that it had in the example, since the reference takes no others that could be drawn.
    OTHER_NUMBERS = enum.auto()
    # An output of the model that the graph does not have.
    MODEL_OUTPUT = enum.auto()
    # One of several outputs was always empty, not finite or one constant.
    SILENT_OUTPUT = enum.auto()
    # Outputs that are ignored, and positions that are padding.
    IGNORED = enum.auto()
    # Elements that took another valid choice in a tie.
    TIES = enum.auto()
    # The second run, with each node rounded to its type or with TF32.
    ROUNDING = enum.auto()
    # Extreme values, which could only have given a caveat.
    EXTREME_VALUES = enum.auto()


@dataclass(frozen=True)
class Gap:
    """Something that was not tried or not compared. The `text` says what, and any flag that would settle it."""

    kind: Missing
    text: str


@dataclass(frozen=True)
class Tried:
    """One set of inputs, and how it came out."""

    probe: Probe
    outcome: Outcome
    # Whether a mismatch has been told from rounding with all the reruns that this takes.
    is_confirmed: bool = True


@dataclass(frozen=True)
class Smallest:
    """The smallest inputs of one distinct failure. The first such entry has the worst."""

    tried: Tried


@dataclass(frozen=True)
class Failed:
    """An error before any input could run. It is `transient` where the machine may be the cause."""

    stage: Stage
    message: str
    transient: bool = False


@dataclass(frozen=True)
class Skipped:
    """Why the cell cannot be tried here."""

    reason: str
    transient: bool = False


@dataclass(frozen=True)
class BadReference:
    """Why the model, or what was said of its inputs, gives nothing to hold a graph to."""

    reason: str
    sizes: dict[str, int] | None = None
    transient: bool = False


@dataclass(frozen=True)
class UnsureOrigin:
    """The graph is only guessed to have this model's weights, or its noise. `advice` is for where it agrees nowhere."""

    advice: str


@dataclass(frozen=True)
class Note:
    """A remark for the user, on which no verdict depends."""

    text: str


@dataclass(frozen=True)
class Described:
    """Fields of the result on which no verdict depends, such as the versions."""

    fields: Mapping[str, Any]


Entry = Gap | Tried | Smallest | Failed | Skipped | BadReference | UnsureOrigin | Note | Described
_Kind = TypeVar("_Kind", bound=Entry)


class Evidence:
    """A list of entries that only grows."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._entries = list(entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def add(self, *entries: Entry) -> None:
        self._entries += entries

    def note(self, texts: Iterable[str]) -> None:
        self.add(*map(Note, texts))

    def describe(self, **fields: Any) -> None:
        self.add(Described(fields))

    def all(self, kind: type[_Kind]) -> list[_Kind]:
        return [entry for entry in self._entries if isinstance(entry, kind)]

    def first(self, kind: type[_Kind]) -> _Kind | None:
        return next(iter(self.all(kind)), None)
