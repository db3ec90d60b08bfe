"""Child processes that are ended whole, on any platform."""

import contextlib
import subprocess
import threading
from collections.abc import Sequence
from typing import Any

import psutil

from everyshape import posix
from everyshape.protocol.errors import Cancelled

# Waits are short, so that Ctrl-C is seen at once.
_POLL_SECONDS = 0.05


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


def exit_code_of(child: posix.ProcessGroup | ProcessTree, stopping: threading.Event) -> int:
    """Wait for a child, and end whatever it leaves running. Raises Cancelled once `stopping` is set."""
    try:
        while (code := child.process.poll()) is None:
            if stopping.wait(_POLL_SECONDS):
                raise Cancelled
        return code
    finally:
        child.kill()
