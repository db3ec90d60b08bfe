"""The settings of a run."""

import math
import os
from dataclasses import dataclass, field

import psutil

from everyshape.search.probe import Probe
from everyshape.sources.subject import Subject
from everyshape.spec.errors import InputError


def _half_of_memory() -> int:
    return int(psutil.virtual_memory().total // 2)


@dataclass(frozen=True)
class Settings:
    """How much every cell of a run may search, take and hold. Raises InputError."""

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
    # Whether a difference at "extreme" values is a finding too, and not only a caveat.
    values: str = "ordinary"
    # Libraries of custom operators, which onnxruntime is to load.
    custom_ops: tuple[str, ...] = ()
    # Whether `shapes` was asked for. If not, a slow model gets fewer, and a repair of a fast one more.
    shapes_are_given: bool = False
    # Tried in every cell, right after the export shape.
    replay: tuple[Probe, ...] = ()

    def shapes_for(self, subject: Subject) -> int:
        return (subject.extras and subject.extras.shapes) or math.ceil(self.shapes * subject.share_of_shapes)

    def __post_init__(self) -> None:
        if self.values not in ("ordinary", "extreme"):
            raise InputError(f"values must be ordinary or extreme, not {self.values!r}")
        for library in (library for library in self.custom_ops if not os.path.isfile(library)):  # noqa: PTH113
            raise InputError(f"there is no file {library}: --custom-ops takes the path of a shared library")
        for name in ("shapes", "timeout", "memory", "budget", "threads"):
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise InputError(f"{name} must be above 0, not {value}")
        for name in ("seed", "rtol", "atol", "diagnose"):
            value = getattr(self, name)
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{name} must be 0 or more, not {value}")
