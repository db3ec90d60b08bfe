"""The host's view of something to test: a case, and where a worker finds its code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from everyshape.spec.case import ORIGINAL, Case


class Defined:
    """Stands in for a class or function that only a worker imports."""

    def __init__(self, name: str, doc: str = "", code: str = "") -> None:
        self.__name__ = name
        self.doc = doc
        self.code = code

    def __call__(self, *arguments: object) -> NoReturn:
        raise TypeError(f"{self.__name__} can be called only in a worker")


@dataclass(frozen=True)
class Subject:
    """`origin` is {"case": FILE}, {"name": "FILE:NAME", "hook": "FILE:NAME" | None} or {"pickle": FILE}."""

    id: str
    case: Case
    origin: Mapping[str, Any]
    summary: str = ""
    path: Path | None = None
    text: str = field(default="", repr=False)
    onnx: Path | None = None

    @property
    def family(self) -> str:
        return self.id.partition("/")[0]

    @property
    def variants(self) -> list[str]:
        return [ORIGINAL, *self.case.variants]

    def model(self, variant: str = ORIGINAL) -> dict[str, Any]:
        """What a worker needs to build this variant."""
        return {
            "origin": dict(self.origin),
            "variant": variant,
            "signature": self.case.signature_of(variant).to_json(),
            "constants": dict(self.case.constants),
            "ignore": list(self.case.ignore),
        }
