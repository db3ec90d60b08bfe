"""A case of the registry or of the atlas, as it was read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from everyshape.sources.base import ModelSource
from everyshape.spec.case import ORIGINAL, Case


class Part(NamedTuple):
    """One of the calls that a subject makes. Where an exporter lacks an operator, all calls of one `kind` meet that."""

    label: str
    kind: int
    subject: Callable[[], Subject]


@dataclass(frozen=True)
class Subject:
    """A case: its name in results, its declared inputs and workarounds, and its source.

    `summary`, `path` and `text` are those of its case file, where it has one.
    A case of the atlas may have `parts`, each of which can be run alone under the same id. It makes all their calls at
    once, unless it `is_first_part` itself. `inferred` is what was found of its inputs beyond what a `Case` declares.
    """

    id: str
    case: Case
    source: ModelSource
    summary: str = ""
    path: Path | None = None
    text: str = field(default="", repr=False)
    parts: Sequence[Part] = field(default=(), repr=False, compare=False)
    is_first_part: bool = False
    inferred: Mapping[str, Any] = field(default_factory=dict, repr=False)
    share_of_shapes: float = 1.0
    # Whether its text was generated, and is in no file.
    is_generated: bool = False

    @property
    def family(self) -> str:
        return self.id.partition("/")[0]

    @property
    def variants(self) -> list[str]:
        return [ORIGINAL, *self.case.variants]
