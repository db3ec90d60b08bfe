"""Results cached by everything that could change them, so that an unchanged cell costs nothing."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from everyshape.engine.cell import Cell
from everyshape.engine.workspace import Workspace
from everyshape.results.platforms import processor_features, this_platform
from everyshape.results.result import Result
from everyshape.search.probe import Probe
from everyshape.sources.shipped import PACKAGE
from everyshape.spec.files import write_atomically
from everyshape.stacks.catalog import cache_folder

# The parts of the package that no verdict depends on. Whatever else there is counts.
_APART = {
    "_shipped",
    "api",
    "cli",
    "conformance",
    "diagnose",
    "pytest_plugin.py",
    "remedies",
    "repair",
    "report",
    "workarounds",
}
_OPTIONS_OF_A_SEARCH = ("shapes", "seed", "values", "rtol", "atol", "timeout", "memory", "custom_ops")
# Environment variables that choose code or kernels in the libraries under test.
_STEERING = re.compile(
    r"(?:ATEN|CUDA|CUBLAS|CUDNN|DNNL|MKL|NPY|NVIDIA|OMP|ONEDNN|ONNX\w*|ORT\w*|OV|PYTORCH|TF|TORCH\w*)_\w+"
    r"|PYTHON(?:PATH|OPTIMIZE|WARNINGS)|LD_PRELOAD"
)


def results_folder() -> Path:
    return cache_folder() / "results"


class CacheEntry:
    """The place of one cell's result in the cache."""

    def __init__(self, key: str, diagnosis_seconds: float) -> None:
        self._key, self._diagnosis_seconds = key, diagnosis_seconds

    @classmethod
    def of(cls, workspace: Workspace, cell: Cell, replay: Sequence[Probe]) -> "CacheEntry | None":
        """None where the key cannot be known to be complete. It may build a stack, and raises as that does."""
        text, options = cell.problem.model.whole_text(), workspace.options
        if text is None or options.budget is not None:
            return None
        interpreters = [
            workspace.torch_of(cell),
            *map(workspace.interpreters.hosting, [*cell.after, cell.runtime]),
        ]
        gpus = workspace.interpreters.gpus() if cell.runtime.driver else None
        if gpus == [] or any(interpreter.has_checkout for interpreter in interpreters):
            return None
        facts = [
            _digest_of(*sorted({part.name for part in PACKAGE.iterdir()} - _APART)),
            _digest_of("workarounds") if "workarounds" in text else None,
            [this_platform(), processor_features(), gpus],
            [workspace.interpreters.current().version(name) for name in ("hypothesis", "numpy")],
            [sorted(interpreter.packages.items()) for interpreter in interpreters],
            sorted(item for item in os.environ.items() if _STEERING.fullmatch(item[0])),
            [text, cell.key, cell.graph_source, cell.runtime.options, cell.notes, replay],
            [workspace.threads, *(getattr(options, name) for name in _OPTIONS_OF_A_SEARCH)],
        ]
        return cls(hashlib.sha256(repr(facts).encode()).hexdigest(), options.diagnosis_seconds)

    def read(self) -> Result | None:
        for finding in (False, True):
            # A damaged entry is a miss.
            with contextlib.suppress(OSError, ValueError, RecursionError):
                checksum, _, body = self._path(finding).read_bytes().partition(b"\n")
                if checksum.decode() == self._checksum(body):
                    return dataclasses.replace(Result.from_json(json.loads(body)), cached=True)
        return None

    def write(self, result: Result) -> None:
        if result.transient or result.status in ("skip", "invalid"):
            return
        body = json.dumps(result.to_json()).encode()
        # A full disk costs the cache, not the result.
        with contextlib.suppress(OSError):
            write_atomically(self._path(result.is_finding), self._checksum(body).encode() + b"\n" + body)

    def _checksum(self, body: bytes) -> str:
        return hashlib.sha256(self._key.encode() + body).hexdigest()

    def _path(self, finding: bool) -> Path:
        # A pass is the same with diagnosis or without. How much a diagnosis tries depends on its time.
        kind = "finding" if finding else "pass"
        if finding and self._diagnosis_seconds:
            kind = f"{_digest_of('diagnose')[:12]}-{self._diagnosis_seconds:g}"
        return results_folder() / self._key[:2] / f"{self._key[2:]}.{kind}"


@functools.cache
def _digest_of(*parts: str) -> str:
    paths = [path for part in parts for path in [PACKAGE / part, *sorted((PACKAGE / part).rglob("*.*"))]]
    contents = (path.read_bytes() for path in paths if path.is_file() and "__pycache__" not in path.parts)
    return hashlib.sha256(b"\0".join(contents)).hexdigest()
