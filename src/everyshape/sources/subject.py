"""The thing under test, as the host and as a worker see it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from everyshape.sources.base import ModelSource
from everyshape.spec.case import ORIGINAL, Case
from everyshape.spec.signature import Signature


@dataclass(frozen=True)
class ModelSpec:
    """All that a worker needs to build one variant of a model, and to call it."""

    source: ModelSource
    variant: str
    signature: Signature
    constants: dict[str, Any]
    ignore: list[str]


@dataclass(frozen=True)
class Extras:
    """What `check` knows of a user's model beside its case.

    `samples` are real inputs, each a dict of tensors. `inferred` are the flags that say what was inferred.
    `shapes` is how many its cost allows, where that is fewer than usual. `no_reference` is why agreement with
    itself is not enough for a graph.
    """

    samples: Sequence[Any] = ()
    inferred: Sequence[str] = ()
    notes: Sequence[str] = ()
    shapes: int | None = None
    no_reference: str | None = None


class Part(NamedTuple):
    """One of the calls that a subject makes. Where an exporter lacks an operator, all calls of one `kind` meet that."""

    label: str
    kind: int
    subject: Callable[[], Subject]


@dataclass(frozen=True)
class Subject:
    """A model under test: its name in results, its declared inputs and workarounds, and its source.

    `summary`, `path` and `text` are those of its case file, where it has one. `extras` come only with `check`.
    An operator of the atlas has `parts`, each of which can be run alone under the same id.
    """

    id: str
    case: Case
    source: ModelSource
    summary: str = ""
    path: Path | None = None
    text: str = field(default="", repr=False)
    extras: Extras | None = field(default=None, repr=False, compare=False)
    parts: Sequence[Part] = field(default=(), repr=False, compare=False)
    share_of_shapes: float = 1.0
    # Whether its text was generated, and is in no file.
    is_generated: bool = False

    @property
    def family(self) -> str:
        return self.id.partition("/")[0]

    @property
    def variants(self) -> list[str]:
        return [ORIGINAL, *self.case.variants]

    def model(self, variant: str = ORIGINAL, signature: Signature | None = None) -> ModelSpec:
        signature = signature or self.case.signature_of(variant)
        return ModelSpec(self.source, variant, signature, dict(self.case.constants), list(self.case.ignore))
