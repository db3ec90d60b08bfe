"""Writing a file so that a reader sees the old contents or the new, never a part."""

from __future__ import annotations

import os
import secrets
from pathlib import Path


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
