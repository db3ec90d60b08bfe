"""A request to export with remedies, and what they changed."""

from __future__ import annotations

from typing import NamedTuple

from everyshape.protocol.errors import LibraryError

# The logger on which remedies tell each `Change`, as the one argument of a record.
LOGGER = "everyshape.remedies"
# The start of the name of the node that raises in a guarded graph.
REFUSAL = "everyshape: this graph is right only where"
# Swaps that are made only by name, each where the faster one that it stands in for does not do.
SLOWER_SWAPS = {"conv": "grouped_conv"}
# The changes that `KeepControlFlow` makes beside those of `KeepSymbolic`.
CONTROL_FLOW = ("If", "Loop")


class Change(NamedTuple):
    """One place at which a `remedy` acted: what it changed, by `name`, and the model's `function` that it is in."""

    remedy: str
    name: str
    function: str = ""
    file: str = ""
    line: int = 0


class Exported(NamedTuple):
    """What the remedies changed, as far as the export got, and any error that it ended in."""

    changes: list[Change]
    failure: LibraryError | None
