"""Paths that the user names, and writing a file so that a reader never sees it half written."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from everyshape.spec.errors import InputError


@contextlib.contextmanager
def users_path(path: Path, verb: str) -> Iterator[None]:
    """A block that works on a path which the user named. Only there does an OSError mean bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {verb} {error.filename or path}: {error.strerror or error}") from None


def shortest_path(path: Path) -> str:
    """The path relative to the working folder if it is inside that, else as it is."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def check_writable(path: Path) -> None:
    """Raises InputError before the run, so that its results are not lost after it."""
    with users_path(path, "write to"):
        existing = next(place for place in [path, *path.absolute().parents] if place.exists())
        if not os.access(existing, os.W_OK) or (existing != path and not existing.is_dir()):
            raise InputError(f"cannot write to {path}: choose a folder that you may write in")


def write_atomically(path: Path, contents: str | bytes) -> None:
    data = contents.encode("utf-8", "backslashreplace") if isinstance(contents, str) else contents
    if path.exists() and not path.is_file() and not path.is_dir():
        path.write_bytes(data)  # A device or a pipe, such as /dev/stdout, must not be replaced.
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
