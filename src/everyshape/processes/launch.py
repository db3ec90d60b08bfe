"""The two ways to start a worker: spawn a new interpreter, or fork a server that has imported the library."""

import contextlib
import logging
import secrets
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from everyshape import posix
from everyshape.processes.server_process import BOOT, ServerProcess, for_workers, take_early
from everyshape.protocol.channel import Channel
from everyshape.protocol.errors import Cancelled
from everyshape.protocol.request import MethodCall, Preload
from everyshape.stacks.child import ProcessTree, start_child
from everyshape.stacks.interpreters import Interpreter

POLL_SECONDS = 0.05
START_SECONDS = 900
# A batch of tensors then crosses in one go, without the two processes taking turns.
_BUFFER_BYTES = 1 << 22

logger = logging.getLogger(__name__)


class Launched(NamedTuple):
    """A running worker. `kill` ends it and gives its exit code, or None where that is lost."""

    pid: int
    connection: socket.socket
    kill: Callable[[], int | None]


def run_to_its_end(
    interpreter: Interpreter,
    words: list[str],
    log: int,
    seconds: float,
    variables: dict[str, str],
    meanwhile: Callable[[], None],
) -> int | None:
    """Run a worker's entry point in the environment that the user has. Gives its exit code, or None at a time-out."""
    environment = {"ORT_DISABLE_TELEMETRY": "1", **interpreter.environment(), **variables}
    tree = start_child([interpreter.path, BOOT, *words], stdout=log, stderr=log, env=environment)
    until = time.monotonic() + seconds
    try:
        while time.monotonic() < until:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return int(tree.process.wait(POLL_SECONDS))
            meanwhile()
        return None
    finally:
        tree.kill()


def spawn(interpreter: Interpreter, log: int, stopping: threading.Event) -> Launched:
    """Start a worker that calls back on the loopback interface. Raises EOFError where it dies first."""
    password = secrets.token_hex(16).encode() + b"\n"
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as cleanup:
        listener.settimeout(POLL_SECONDS)
        command = [interpreter.path, BOOT, "spawn", str(listener.getsockname()[1])]
        environment = for_workers(interpreter.environment())
        tree = ProcessTree(command, subprocess.PIPE, stdout=log, stderr=log, env=environment, bufsize=0)
        cleanup.callback(tree.kill)
        assert tree.process.stdin is not None
        tree.process.stdin.write(password)
        watch = _watching(tree.process, stopping)
        while True:
            try:
                connection = cleanup.enter_context(listener.accept()[0])
            except TimeoutError:
                watch()
                continue
            connection.settimeout(POLL_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            channel = Channel(connection, watch)
            if secrets.compare_digest(channel.read(len(password)), password):
                break
        pid = channel.receive()
        cleanup.pop_all()

    def kill() -> int:
        # A dying process closes its socket first, and killing it then could hide the true cause.
        with contextlib.suppress(subprocess.TimeoutExpired, OSError):
            if connection.fileno() >= 0 and not connection.recv(1, socket.MSG_PEEK):
                tree.process.wait(5)
        tree.kill()
        return tree.process.returncode

    return Launched(pid, connection, kill)


class ForkServer:
    """A process that has imported a library and warmed it up, and forks workers. It starts in the background."""

    def __init__(self, interpreter: Interpreter, preload: Preload, stopping: threading.Event) -> None:
        self._stopping, self._lock = stopping, threading.Lock()
        self._unanswered, self._obstacle, self.is_in_use = 0, None, False
        early = None if interpreter.stack else take_early(interpreter.path, preload.module)
        self._process = early or ServerProcess(interpreter.path, interpreter.environment())
        self._group, self._socket = self._process.group, self._process.socket
        self._socket.settimeout(POLL_SECONDS)
        self.load(preload)
        logger.debug(
            "fork server %d started under %s for %s", self._group.process.pid, interpreter.path, preload
        )

    def load(self, preload: Preload) -> None:
        """Have it import more, without waiting for that."""
        with self._lock, contextlib.suppress(ConnectionError):  # `obstacle` finds it dead.
            self._unanswered += 1
            self._channel().send(MethodCall("preload", (preload,)))

    @property
    def alive(self) -> bool:
        return self._group.process.poll() is None

    def obstacle(self) -> str | Exception | None:
        """Wait until it is ready, and say why it cannot be forked, or which error its import ended in."""
        self.is_in_use = True
        with self._lock:
            try:
                self._wait_for_imports()
            except (EOFError, OSError):
                return "it died while it started"
            return self._obstacle

    def fork(self, log: int) -> Launched:
        """Raises EOFError or OSError where the server is gone."""
        ours, theirs = socket.socketpair()
        ours.settimeout(POLL_SECONDS)
        for end in (ours, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        try:
            with theirs:
                pid = self._call(MethodCall("fork"), [theirs.fileno(), log])
        except BaseException:
            ours.close()
            raise
        return Launched(pid, ours, lambda: self._reap(pid))

    def close(self) -> None:
        self._group.kill()
        with self._lock:
            self._process.close()

    def _wait_for_imports(self) -> None:
        while self._unanswered:
            answer = self._channel().receive()
            self._unanswered, self._obstacle = self._unanswered - 1, self._obstacle or answer

    def _reap(self, pid: int) -> int | None:
        with contextlib.suppress(EOFError, OSError, Cancelled):
            return self._call(MethodCall("reap", (pid,)))
        self._group.kill()
        return None

    def _call(self, call: MethodCall, descriptors: list[int] | None = None) -> int:
        with self._lock:
            self._wait_for_imports()
            channel = self._channel()
            channel.send(call)
            if descriptors:
                posix.send_descriptors(self._socket, descriptors)
            reply: int | Exception = channel.receive()
        if isinstance(reply, Exception):
            raise OSError(f"the fork server could not do as asked: {reply}")
        return reply

    def _channel(self) -> Channel:
        return Channel(self._socket, _watching(self._group.process, self._stopping))


def _watching(process: subprocess.Popen[Any], stopping: threading.Event) -> Callable[[], None]:
    """What to call while waiting for a process that may be starting."""
    deadline = time.monotonic() + START_SECONDS

    def watch() -> None:
        if stopping.is_set():
            raise Cancelled
        if process.poll() is not None or time.monotonic() > deadline:
            raise EOFError

    return watch
