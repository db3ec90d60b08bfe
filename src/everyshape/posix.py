"""Every Unix-only call. Each is an optimisation or a safeguard, and everyshape works without them."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import Any


def is_available() -> bool:
    """Whether this Python has fork, process groups, descriptor passing and fcntl."""
    needed = [(os, "fork"), (os, "killpg"), (os, "setsid"), (socket, "send_fds"), (socket, "AF_UNIX")]
    try:
        return all(hasattr(*call) for call in needed) and importlib.util.find_spec("fcntl") is not None
    except ImportError:
        return False


class ProcessGroup:
    """A process in a group of its own, which Ctrl-C does not reach and which cannot outlive this process.

    The group holds the read end of a pipe whose write end only this process has. Linux is asked to SIGKILL
    the group when that end closes, which works even while a member is stuck in native code.
    """

    def __init__(self, command: Sequence[str], pass_fds: Sequence[int] = (), **options: Any) -> None:
        import fcntl

        held, self._lifeline = os.pipe()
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
            os.close(self._lifeline)
            raise
        finally:
            os.close(held)

    def kill(self) -> None:
        lifeline, self._lifeline = self._lifeline, -1
        if lifeline < 0:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(lifeline)


def send_descriptors(connection: socket.socket, descriptors: Sequence[int]) -> None:
    socket.send_fds(connection, [b"."], descriptors)


def receive_descriptors(connection: socket.socket, count: int) -> list[int]:
    return socket.recv_fds(connection, 1, count)[1]


def can_share_memory(connection: socket.socket) -> bool:
    return hasattr(os, "memfd_create") and connection.family == getattr(socket, "AF_UNIX", None)


def fork() -> int:
    return os.fork()


def wait_for(pid: int) -> int:
    """The exit code of a forked child, negative where a signal ended it."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)


def kill_own_group() -> None:
    os.killpg(0, signal.SIGKILL)


def disable_core_dumps() -> None:
    """A crash is an everyday result here, and its dump would land in the user's folder."""
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
