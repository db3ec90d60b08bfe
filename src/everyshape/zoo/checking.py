"""Put the zoo's scripts through the very commands that a user would type, each in its package's stack."""

import contextlib
import dataclasses
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from everyshape.protocol.errors import HarnessBug, Unavailable
from everyshape.results.files import read_file
from everyshape.results.result import NO_TORCH, Repair, Result
from everyshape.spec.case import ORIGINAL
from everyshape.spec.errors import InputError
from everyshape.spec.runtime_names import DEFAULT_RUNTIME
from everyshape.stacks.child import exit_code_of, start_child
from everyshape.stacks.interpreters import Interpreters
from everyshape.zoo.catalog import Entry

_BAD_INPUT, _UNAVAILABLE = 2, 3
# A refusal is the last thing that a command prints, and a traceback ends with its cause.
_LOG_TAIL_CHARACTERS = 2000


@dataclasses.dataclass(frozen=True)
class Commands:
    """Runs `check` and `fix` on so many `cores`, until `stopping` is set."""

    interpreters: Interpreters
    cores: int
    stopping: threading.Event

    def build(self, entry: Entry) -> None:
        """Build its stack now, so that this is not timed with a check. `check` reports a build that failed."""
        with contextlib.suppress(Unavailable):
            self.interpreters.of_stack(entry.stack)

    def check(self, entry: Entry) -> list[Result]:
        """A result for each of the script's graphs, or one that says why there is none."""
        try:
            results = self._run("check", entry)
        except (Unavailable, InputError) as reason:
            is_transient = isinstance(reason, Unavailable)
            nowhere = Result(
                entry.id, ORIGINAL, NO_TORCH, None, None, DEFAULT_RUNTIME, "invalid", message=str(reason)
            )
            return [dataclasses.replace(nowhere, status="skip", transient=True) if is_transient else nowhere]
        package = {entry.package: str(entry.stack.version_of(entry.package))}
        return [
            dataclasses.replace(
                result,
                case=f"{entry.id}/{result.case.removeprefix(entry.path.name).lstrip(':, ')}",
                script=entry.code,
                versions={**result.versions, **package},
                reproducer=None,
            )
            for result in results
        ]

    def fix(self, entry: Entry, finding: Result, seconds: float) -> Result:
        """The finding, with what `fix` makes of it in that time."""
        graph = finding.case.removeprefix(f"{entry.id}/")
        try:
            (fixed,) = self._run(
                "fix", entry, "--only", graph, "--out", "fixed.onnx", "--budget", f"{seconds:g}s"
            )
        except Unavailable:
            return finding
        except InputError as refusal:
            return dataclasses.replace(
                finding, repair=Repair(status="none", remedies=[], reason=str(refusal))
            )
        return dataclasses.replace(finding, repair=fixed.repair)

    def _run(self, verb: str, entry: Entry, *flags: str) -> Sequence[Result]:
        python = self.interpreters.of_stack(entry.stack)
        command = [sys.executable, "-m", "everyshape", verb, entry.path.name, "--python", python.path, *flags]
        with tempfile.TemporaryDirectory(prefix="everyshape-zoo-") as folder, tempfile.TemporaryFile() as log:
            for file in (entry.path, *entry.path.parent.glob("_*.py")):
                shutil.copy(file, folder)
            child = start_child(
                [*command, "--json", "results.json"],
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd=folder,
                env={**os.environ, **entry.stack.env, "OMP_NUM_THREADS": str(self.cores)},
            )
            code = exit_code_of(child, self.stopping)
            if (written := Path(folder, "results.json")).exists():
                return read_file(written)
            log.seek(0)
            tail = log.read().decode(errors="replace")[-_LOG_TAIL_CHARACTERS:].strip()
        if code in (_BAD_INPUT, _UNAVAILABLE):
            raise (InputError if code == _BAD_INPUT else Unavailable)(
                tail.splitlines()[-1].removeprefix("everyshape: ")
            )
        raise HarnessBug(f"`everyshape {verb}` ended with exit code {code} on {entry.id}:\n{tail}")
