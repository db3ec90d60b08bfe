"""Note each graph that a script writes, and the export that it comes from."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from everyshape.protocol.example import JOURNAL


class Journal:
    """A listener to Python's audit events. A file is taken to come from the latest graph that was made or read.

    That is certain where the script read that graph, or holds it in memory.
    """

    def __init__(self, folder: Path) -> None:
        self._latest: int | None = None
        self._is_certain = False
        self._file = (folder / JOURNAL).open("a", encoding="utf-8", buffering=1)
        self._origins: dict[Path, int] = {}
        self._is_paused = False

    def install(self) -> None:
        sys.addaudithook(self._hear)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def exported(self, number: int, file: Any, is_in_memory: bool) -> None:
        self._latest, self._is_certain = number, True
        self._wrote(file)
        self._is_certain = is_in_memory

    def _wrote(self, file: Any) -> None:
        if (path := _absolute(file)) and self._latest is not None:
            self._origins[path] = self._latest
            self._file.write(json.dumps([str(path), self._latest, self._is_certain]) + "\n")

    def read(self, file: Any) -> None:
        if (path := _absolute(file)) in self._origins:
            self._latest, self._is_certain = self._origins[path], True

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.rename", "subprocess.Popen") or self._is_paused or self._latest is None:
            return
        if event == "subprocess.Popen":  # As in `onnxsim model.onnx small.onnx`.
            graphs = [
                path for path in map(_absolute, arguments[1]) if path and path.suffix.lower() == ".onnx"
            ]
            written = graphs[-1] if len(graphs) == 2 and graphs[0] in self._origins else None
            self.read(written and graphs[0])
        elif event == "os.rename" or not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self.read(arguments[0])
            written = _absolute(arguments[1]) if event == "os.rename" else None
        else:
            written = _absolute(arguments[0])
        if written and (written.suffix.lower() == ".onnx" or written in self._origins):
            self._wrote(written)


def _absolute(file: Any) -> Path | None:
    with contextlib.suppress(TypeError, OSError):  # A descriptor, or a working folder that is gone.
        return Path(os.fsdecode(file)).absolute()
    return None
