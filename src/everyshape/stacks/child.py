"""Child processes that are ended whole, on any platform."""

import contextlib
import subprocess
from collections.abc import Sequence
from typing import Any

import psutil

from everyshape import posix


class ProcessTree:
    """A process, and whatever it starts: the portable counterpart of `posix.ProcessGroup`."""

    def __init__(self, command: Sequence[str], stdin: int = subprocess.DEVNULL, **options: Any) -> None:
        self.process = subprocess.Popen(command, stdin=stdin, **options)

    def kill(self) -> None:
        descendants = []
        if self.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                descendants = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        for descendant in descendants:
            with contextlib.suppress(psutil.Error):
                descendant.kill()
        self.process.wait()
        if self.process.stdin:
            with contextlib.suppress(OSError):
                self.process.stdin.close()


def start_child(command: Sequence[str], **options: Any) -> posix.ProcessGroup | ProcessTree:
    """Start a command, so that it cannot outlive this process where the platform can see to that."""
    return (posix.ProcessGroup if posix.is_available() else ProcessTree)(command, **options)
