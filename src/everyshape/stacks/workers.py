"""Start and supervise workers. Each is a child of a parent that has imported its library once."""

import contextlib
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

from everyshape.protocol import FORK, REAP, Channel
from everyshape.spec.errors import InputError
from everyshape.stacks.errors import Cancelled, HarnessBug, LibraryError, Unavailable, WorkerLost
from everyshape.stacks.interpreters import Interpreter
from everyshape.stacks.lifeline import Tethered

_BOOT = str(Path(__file__).resolve().parents[1] / "worker" / "boot.py")
_POLL_SECONDS = 0.05
_START_SECONDS = 900
_STDERR = 2
# The libraries would start their thread pools on import, and a fork of a threaded process may hang.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int


class _Parent:
    def __init__(self, interpreter: Interpreter, preload: str, stopping: threading.Event) -> None:
        self._stopping = stopping
        self._lock = threading.Lock()
        self._ready = False
        self.unusable: str | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        ours.settimeout(_POLL_SECONDS)
        self._channel = Channel(ours, self._watch)
        mode = os.environ.get("EVERYSHAPE_START_METHOD") or ("fork" if sys.platform == "linux" else "spawn")
        with theirs:
            self._tether = Tethered(
                [interpreter.path, _BOOT, mode, str(theirs.fileno()), preload],
                pass_fds=[theirs.fileno()],
                stdout=self._log,
                stderr=self._log,
                # Sets of strings order some of the exporters' passes, and the same seed must give the same graph.
                env={**interpreter.environment(), **_ONE_THREAD, "PYTHONHASHSEED": "0"},
            )

    @property
    def alive(self) -> bool:
        return self._tether.process.poll() is None

    def fork(self, connection: int, log: int) -> int:
        with self._lock:
            self._deadline = time.monotonic() + _START_SECONDS
            if not self._ready:
                self.unusable, self._ready = self._channel.receive()[0]["unusable"], True
            if self.unusable:
                raise Unavailable(self.unusable)
            socket.send_fds(self._channel.socket, [FORK], [connection, log])
            return int(self._channel.receive())

    def reap(self, pid: int) -> int | None:
        """Kill a child and return its exit code, or None where this parent is gone too."""
        with self._lock, contextlib.suppress(EOFError, OSError, Cancelled):
            self._deadline = time.monotonic() + _START_SECONDS
            self._channel.socket.send(REAP)
            self._channel.send(pid)
            return int(self._channel.receive())
        self.kill()
        return None

    def kill(self) -> None:
        self._tether.kill()

    def close(self) -> None:
        self.kill()
        with self._lock:
            self._channel.socket.close()
            self._log.close()

    def _watch(self) -> None:
        if self._stopping.is_set():
            raise Cancelled
        if not self.alive or time.monotonic() > self._deadline:
            raise EOFError


class Worker:
    """One process. `call("eager.run", inputs=...)` calls `Service.run` of worker/eager.py in it."""

    def __init__(self, parent: _Parent, limits: Limits, verbose: bool, stopping: threading.Event) -> None:
        self._parent, self._limits, self._stopping = parent, limits, stopping
        self._log: IO[bytes] | None = None if verbose else tempfile.TemporaryFile()  # noqa: SIM115
        self.alive = False
        ours, theirs = socket.socketpair()
        ours.settimeout(_POLL_SECONDS)
        self._channel = Channel(ours, self._watch)
        try:
            with theirs:
                self.pid = parent.fork(theirs.fileno(), self._log.fileno() if self._log else _STDERR)
        except BaseException:
            self.close()
            raise
        self.alive = True

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def call(self, call: str, /, until: float | None = None, **arguments: Any) -> Any:
        """`until`, on the clock of time.monotonic, shortens the time limit."""
        (value,) = self.call_each(call, [arguments], until)
        if isinstance(value, LibraryError):
            raise value
        return value

    def call_each(self, call: str, each: Sequence[dict[str, Any]], until: float | None = None) -> list[Any]:
        """Several calls in one round trip. Where the library raised, the value is a LibraryError."""
        if self._stopping.is_set():
            raise Cancelled
        self._deadline = min(time.monotonic() + self._limits.seconds, until or float("inf"))
        try:
            self._channel.send({"call": call, "each": each})
            replies = self._channel.receive()
        except (EOFError, OSError):
            raise self._cause_of_death() from None
        except BaseException:
            self.close()
            raise
        return [_unpack(call, reply) for reply in replies]

    def is_running(self) -> bool:
        try:
            return self.alive and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def close(self) -> int | None:
        code = self._parent.reap(self.pid) if self.alive else None
        self.alive = False
        self._channel.socket.close()
        if self._log:
            self._log.close()
        return code

    def _watch(self) -> None:
        if self._stopping.is_set():
            raise Cancelled
        if time.monotonic() > self._deadline:
            raise WorkerLost(f"timed out after {self._limits.seconds:g} s", transient=True)
        try:
            used = psutil.Process(self.pid).memory_info().rss
        except psutil.NoSuchProcess:
            raise EOFError from None
        if not self.is_running():
            raise EOFError
        # Watched from outside: under an rlimit, torch raises an ordinary error that reads as a rejected shape.
        if used > self._limits.memory:
            raise WorkerLost(
                f"passed the memory cap of {self._limits.memory / 2**30:.3g} GiB", transient=True
            )

    def _cause_of_death(self) -> Exception:
        code = self.close()
        if self._stopping.is_set():
            return Cancelled()
        if code is None or -code in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            return WorkerLost("was killed from outside, perhaps for want of memory", transient=True)
        if code < 0:
            name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
            return WorkerLost(f"crashed with {name}", transient=False)
        return WorkerLost(f"exited with code {code}", transient=False)


def _unpack(call: str, reply: dict[str, Any]) -> Any:
    if "value" in reply:
        return reply["value"]
    if "refused" in reply:
        return LibraryError(**reply["refused"])
    if "bad_input" in reply:
        raise InputError(reply["bad_input"])
    if "unusable" in reply:
        raise Unavailable(reply["unusable"])
    raise HarnessBug(f"everyshape failed in a worker, in {call}:\n{reply['bug']}")


class Workers:
    """Every worker of one run. `close` ends them all."""

    def __init__(self, limits: Limits, verbose: bool = False) -> None:
        self._limits, self._verbose = limits, verbose
        self.stopping = threading.Event()
        self._lock = threading.Lock()
        self._parents: dict[tuple[str, str], _Parent] = {}
        self._idle: dict[tuple[str, str], list[Worker]] = defaultdict(list)

    def prepare(self, interpreter: Interpreter, preload: str) -> _Parent:
        """Start the parent that imports worker/`preload`, without waiting for it."""
        key = (interpreter.path, preload)
        with self._lock:
            if self.stopping.is_set():
                raise Cancelled
            parent = self._parents.get(key)
            if parent is None or not (parent.alive or parent.unusable):
                self._parents[key] = _Parent(interpreter, preload, self.stopping)
                if parent:
                    parent.close()
            return self._parents[key]

    def start(self, interpreter: Interpreter, preload: str) -> Worker:
        """A worker that `keep` was given, else a fresh one. Raises Unavailable where the import fails."""
        with self._lock:
            idle = self._idle[interpreter.path, preload]
            while idle:
                if (worker := idle.pop()).is_running():
                    return worker
                worker.close()
        for _ in range(3):
            parent = self.prepare(interpreter, preload)
            try:
                return Worker(parent, self._limits, self._verbose, self.stopping)
            except (EOFError, ConnectionError):
                parent.kill()
            except Unavailable as reason:
                repair = (
                    f"; rebuild it: everyshape stacks --remove {interpreter.stack.name}"
                    if interpreter.stack
                    else ""
                )
                home = f"stack {interpreter.stack.name}" if interpreter.stack else "this interpreter"
                raise Unavailable(
                    f"{home} cannot load {preload.rpartition('.')[2]}: {reason}{repair}"
                ) from None
        raise Unavailable(f"{interpreter.path} dies while it loads {preload.rpartition('.')[2]}")

    def keep(self, interpreter: Interpreter, preload: str, worker: Worker) -> None:
        if worker.alive:
            with self._lock:
                self._idle[interpreter.path, preload].append(worker)

    def retire(self, interpreter: Interpreter) -> None:
        """End the parents of an interpreter that has no more work."""
        with self._lock:
            for key in [key for key in self._parents if key[0] == interpreter.path]:
                for worker in self._idle.pop(key, []):
                    worker.close()
                self._parents.pop(key).close()

    def close(self) -> None:
        self.stopping.set()
        with self._lock:
            for parent in self._parents.values():
                parent.close()
            for worker in (worker for idle in self._idle.values() for worker in idle):
                worker.close()
            self._parents.clear()
            self._idle.clear()
