"""Keeping the cache folder small. Only what everyshape wrote there is ever removed."""

import contextlib
import re
import shutil
import time
from pathlib import Path

from everyshape.diagnose.folders import default_reproducers
from everyshape.diagnose.reproducer import SCRIPT
from everyshape.load.overwritten import KEPT_DAYS, overwritten_folder
from everyshape.scheduler.cache import results_folder

MOST_REPRODUCER_BYTES = 2**30
_RESULT = re.compile(r"[0-9a-f]{62}\..+")


def prune_cache(in_use: set[Path]) -> None:
    """Remove what is old, and then the oldest reproducers until the rest fit. Those `in_use` stay."""
    expiry, room = time.time() - KEPT_DAYS * 24 * 3600, MOST_REPRODUCER_BYTES
    # Another run may be pruning too, and then finishes the job.
    with contextlib.suppress(OSError):
        for entry in results_folder().glob("??/*"):
            if _RESULT.fullmatch(entry.name) and entry.stat().st_mtime < expiry:
                entry.unlink()
        for folder in overwritten_folder().glob(f"????-??-??-??????-{'[0-9a-f]' * 8}"):
            if folder.stat().st_mtime < expiry:
                shutil.rmtree(folder)
        scripts = default_reproducers().glob(f"*-{'[0-9a-f]' * 8}/{SCRIPT}")
        for written, folder in sorted(((s.stat().st_mtime, s.parent) for s in scripts), reverse=True):
            size = sum(file.lstat().st_size for file in folder.rglob("*"))
            if folder in in_use or (written >= expiry and size <= room):
                room -= size
            else:
                shutil.rmtree(folder)
