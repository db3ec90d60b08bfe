"""The host's handle on one worker process."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import psutil

from everyshape.processes.launch import START_SECONDS, Launched
from everyshape.protocol.channel import Channel
from everyshape.protocol.errors import Cancelled, LibraryError, WorkerLost
from everyshape.protocol.request import USE_SERVICE, MethodCall

_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")

logger = logging.getLogger(__name__)

Service = TypeVar("Service")
_Item = TypeVar("_Item")
_Reply = TypeVar("_Reply")


@dataclass(frozen=True)
class WorkerLimits:
    """The seconds that one round trip may take, and the bytes that one worker may hold."""

    seconds: float
    memory: int


class Proxy:
    """Stands in for a service: each call of one of its methods goes to `send`."""

    def __init__(self, send: Callable[[MethodCall], Any]) -> None:
        self._send = send

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: self._send(MethodCall(method, args, kwargs))


class Worker(contextlib.AbstractContextManager["Worker[Service]"], Generic[Service]):
    """A supervised process that runs a service. It is killed where it passes its limits, and on exit."""

    def __init__(self, launched: Launched, limits: WorkerLimits, stopping: threading.Event) -> None:
        self.pid, self.alive = launched.pid, True
        self._kill, self._limits, self._stopping = launched.kill, limits, stopping
        self._channel = Channel(launched.connection, self._watch)
        self._closing = threading.Lock()

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def service(self) -> Service:
        """The service in the worker. Its methods raise LibraryError, and all that `send` raises."""
        return self.by(None)

    def by(self, until: float | None) -> Service:
        """The service, whose calls must end by this time on the clock of `time.monotonic`."""
        return cast(Service, Proxy(lambda call: self.call(call, until)))

    def each(
        self, call: Callable[[Service, _Item], _Reply], items: Iterable[_Item], until: float | None = None
    ) -> list[_Reply | LibraryError]:
        """The reply to one call for each item, all in one round trip. `call` must do nothing but make that call."""
        recording: Any = Proxy(lambda made: made)
        return self.send([cast(MethodCall, call(recording, item)) for item in items], until)

    def call(self, call: MethodCall, until: float | None = None) -> Any:
        (reply,) = self.send([call], until)
        if isinstance(reply, LibraryError):
            raise reply
        return reply

    def send(self, calls: Sequence[MethodCall], until: float | None = None) -> list[Any]:
        """The replies, of which some may be a LibraryError.

        Raises WorkerLost, InputError, Unavailable, HarnessBug or Cancelled.
        """
        if self._stopping.is_set():
            raise Cancelled
        # Importing a library is no part of the work that the limit is for.
        seconds = START_SECONDS if calls and calls[0].method == USE_SERVICE else self._limits.seconds
        self._deadline = min(time.monotonic() + seconds, until or float("inf"))
        try:
            self._channel.send(list(calls))
            replies: list[Any] = self._channel.receive()
        except (EOFError, OSError):
            raise self._cause_of_death() from None
        except BaseException:
            self._kill_its_children()
            self.close()
            raise
        for reply in replies:
            if isinstance(reply, Exception) and not isinstance(reply, LibraryError):
                raise reply
        return replies

    def is_running(self) -> bool:
        try:
            return self.alive and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def close(self) -> int | None:
        """Kill the process, and give its exit code the first time."""
        with self._closing:
            code = self._kill() if self.alive else None
            self.alive = False
            self._channel.socket.close()
        return code

    def _kill_its_children(self) -> None:
        """A program that it is waiting for would otherwise go on. An idle one ends when its pipe closes."""
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.pid).children(recursive=True) if self.alive else ():
                child.kill()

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
        logger.debug("worker %d ended with code %s", self.pid, code)
        if self._stopping.is_set():
            return Cancelled()
        if code is not None and code >= 0:
            return WorkerLost(f"exited with code {code}", transient=False)
        name = code and next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        if name is None or name in _FROM_OUTSIDE:
            return WorkerLost("was killed from outside, perhaps for want of memory", True, from_outside=True)
        return WorkerLost(f"crashed with {name}", transient=False)
