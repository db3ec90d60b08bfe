"""The scratch folder of one run."""

import contextlib
import shutil
import tempfile
import time
from pathlib import Path

from filelock import FileLock

from everyshape.stacks.build import LOCK

_PREFIX, _OWNER = "everyshape-run-", f"owner{LOCK}"
# A folder is made a moment before its lock is taken.
_SECONDS_TO_LOCK = 3600


class Scratch:
    """A private folder, locked while its run lives. A process id would not do: containers may share the parent."""

    def __init__(self) -> None:
        _remove_abandoned()
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self._lock = FileLock(self.path / _OWNER, thread_local=False)
        self._lock.acquire()
        (self.path / "locked").touch()

    def remove(self) -> None:
        self._lock.release()
        shutil.rmtree(self.path, ignore_errors=True)


def _remove_abandoned() -> None:
    """Remove the folders of runs that were killed, and so could not clean up after themselves."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # It is locked, or another user's, or another run has removed it.
            is_empty = {path.name for path in folder.iterdir()} <= {_OWNER}
            if (folder / "locked").exists() or (
                is_empty and time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK
            ):
                FileLock(folder / _OWNER).acquire(timeout=0).lock.release()
                shutil.rmtree(folder, ignore_errors=True)
