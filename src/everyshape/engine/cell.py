"""A cell, and the settings that it is run with."""

import math
from dataclasses import dataclass, field
from typing import Any

import psutil

from everyshape.results.result import Key, Result, Status, Target
from everyshape.search.probe import Probe
from everyshape.spec.errors import InputError
from everyshape.spec.subject import Subject

EXPORTERS = ("torchscript", "dynamo", "dynamo-axes")


def _half_of_memory() -> int:
    return int(psutil.virtual_memory().total // 2)


@dataclass(frozen=True)
class Settings:
    shapes: int = 600
    seed: int = 0
    # Seconds for one step in a worker: an export, a load, or one shape.
    timeout: float = 300.0
    # Bytes for one worker.
    memory: int = field(default_factory=_half_of_memory)
    rtol: float | None = None
    atol: float | None = None
    # Seconds for the whole run.
    budget: float | None = None
    # Seconds to diagnose one finding; 0 switches diagnosis off.
    diagnose: float = 0.0
    threads: int = 1
    verbose: bool = False
    # Tried in every cell, right after the export shape.
    replay: tuple[Probe, ...] = ()

    def __post_init__(self) -> None:
        for name in ("shapes", "timeout", "memory", "budget", "threads"):
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise InputError(f"{name} must be above 0, not {value}")
        for name in ("seed", "rtol", "atol", "diagnose"):
            value = getattr(self, name)
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{name} must be 0 or more, not {value}")


@dataclass(frozen=True)
class Cell:
    subject: Subject
    variant: str
    # Its opset is None where the exporter's default is meant.
    target: Target
    # The interpreter that has this torch, or None for its pinned stack.
    python: str | None = None

    @property
    def key(self) -> Key:
        return Key(self.subject.id, self.variant, self.target)

    def result(self, status: Status, **details: Any) -> Result:
        fields: dict[str, Any] = {**self.target._asdict(), **details}
        return Result(self.subject.id, self.variant, status=status, **fields)
