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
    """A listener to Python's audit events. A file is taken to come from the `latest` graph that was made or read."""

    def __init__(self, folder: Path) -> None:
        self.latest: int | None = None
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

    def exported(self, number: int, file: Path | None) -> None:
        self.latest = number
        self.wrote(file)

    def wrote(self, file: Any) -> None:
        if (path := _absolute(file)) and self.latest is not None:
            self._origins[path] = self.latest
            self._file.write(json.dumps([str(path), self.latest]) + "\n")

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.rename") or self._is_paused or self.latest is None:
            return
        if event == "os.rename" or not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self.latest = self._origins.get(_absolute(arguments[0]) or Path(), self.latest)
            written = _absolute(arguments[1]) if event == "os.rename" else None
        else:
            written = _absolute(arguments[0])
        if written and (written.suffix.lower() == ".onnx" or written in self._origins):
            self.wrote(written)


def _absolute(file: Any) -> Path | None:
    with contextlib.suppress(TypeError, OSError):  # A descriptor, or a working folder that is gone.
        return Path(os.fsdecode(file)).absolute()
    return None
