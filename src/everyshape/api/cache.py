"""Results cached by everything that could change them, so that an unchanged cell costs nothing."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from everyshape.engine.cell import Cell
from everyshape.engine.lab import Lab
from everyshape.engine.session import Session
from everyshape.results.result import Result
from everyshape.search.probe import Probe
from everyshape.spec.files import write_atomically
from everyshape.spec.registry import CASES
from everyshape.stacks.catalog import RUNTIMES, cache_folder

_PACKAGE = Path(__file__).resolve().parents[1]
_DECIDES_VERDICTS = (
    "compare.py",
    "protocol.py",
    "engine",
    "search",
    "spec",
    "stacks",
    "worker",
    "results/result.py",
)


def needs_a_worker_to_identify(cell: Cell) -> bool:
    """The registry's cases import nothing local and read no weights. Other code may do either."""
    return cell.subject.path is None or not cell.subject.path.resolve().is_relative_to(CASES)


class Entry:
    """The place of one cell in the cache. Making one may build a stack, and raises as the engine does."""

    def __init__(self, lab: Lab, session: Session, cell: Cell, replay: Sequence[Probe]) -> None:
        subject, settings, runtime = cell.subject, lab.settings, RUNTIMES[cell.target.runtime]
        self._diagnosing = settings.diagnose > 0
        facts = [
            _digest_of(*_DECIDES_VERDICTS),
            _digest_of("workarounds")
            if "workarounds" in subject.text or needs_a_worker_to_identify(cell)
            else None,
            _processor(),
            _libraries(lab),
            [sorted(where.packages.items()) for where in (lab.torch_of(cell), lab.host_of(runtime))],
            [cell.key, subject.text, subject.model(cell.variant), subject.case.signature.given_example],
            [subject.case.ignore_padding, settings.shapes, settings.seed, settings.rtol, settings.atol],
            [settings.timeout, settings.memory, repr(replay)],
            session.oracle(cell).facts if needs_a_worker_to_identify(cell) else None,
            lab.describe_graph(subject.onnx)["digest"] if subject.onnx else None,
        ]
        self._key = hashlib.sha256(json.dumps(facts, default=repr).encode()).hexdigest()

    def read(self) -> Result | None:
        for finding in (False, True):
            # A damaged entry is a miss.
            with contextlib.suppress(OSError, ValueError, RecursionError):
                checksum, _, body = self._path(finding).read_bytes().partition(b"\n")
                if checksum.decode() == self._checksum(body):
                    return Result.from_json(json.loads(body))
        return None

    def write(self, result: Result) -> None:
        if result.transient or result.status in ("skip", "invalid"):
            return
        body = json.dumps(dataclasses.asdict(result)).encode()
        # A full disk costs the cache, not the result.
        with contextlib.suppress(OSError):
            write_atomically(self._path(result.is_finding), self._checksum(body).encode() + b"\n" + body)

    def _checksum(self, body: bytes) -> str:
        return hashlib.sha256(self._key.encode() + body).hexdigest()

    def _path(self, finding: bool) -> Path:
        """A pass is the same with diagnosis or without."""
        kind = "pass" if not finding else _digest_of("diagnose")[:12] if self._diagnosing else "finding"
        return cache_folder() / "results" / self._key[:2] / f"{self._key[2:]}.{kind}"


def _libraries(lab: Lab) -> list[str | None]:
    """The host's libraries that draw shapes and inputs."""
    return [lab.interpreters.current().version(name) for name in ("hypothesis", "numpy")]


@functools.cache
def _digest_of(*parts: str) -> str:
    def files(path: Path) -> Iterable[Path]:
        return (
            [path] if path.is_file() else sorted(f for f in path.rglob("*.*") if "__pycache__" not in f.parts)
        )

    contents = (file.read_bytes() for part in parts for file in files(_PACKAGE / part))
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


@functools.cache
def _processor() -> list[str]:
    """Kernels, and so their rounding, are chosen by the processor's features."""
    try:
        features = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        features = None
    return [platform.system(), platform.machine(), features[1] if features else platform.processor()]
