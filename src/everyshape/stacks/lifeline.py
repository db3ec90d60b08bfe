"""Start a process group that cannot outlive this process, however it dies."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any


class Tethered:
    """A process in a session of its own, so that Ctrl-C reaches the host alone.

    The group holds the read end of a pipe whose write end only the host has. Linux is asked to SIGKILL the
    group when that end closes, which works even while a worker is stuck in native code.
    """

    def __init__(self, command: Sequence[str], pass_fds: Sequence[int] = (), **options: Any) -> None:
        held, self._line = os.pipe()
        try:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=[held, *pass_fds],
                start_new_session=True,
                **options,
            )
            if sys.platform == "linux":
                fcntl.fcntl(held, fcntl.F_SETOWN, -self.process.pid)
                fcntl.fcntl(held, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(held, fcntl.F_SETFL, os.O_ASYNC)
        except BaseException:
            os.close(self._line)
            raise
        finally:
            os.close(held)

    def kill(self) -> None:
        line, self._line = self._line, -1
        if line < 0:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(line)
