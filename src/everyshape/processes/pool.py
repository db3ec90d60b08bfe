"""The workers of one run, and the choice between forking and spawning them."""

import contextlib
import logging
import os
import threading
import weakref
from collections import defaultdict
from dataclasses import replace
from typing import Any

from everyshape.processes.launch import ForkServer, Launched, spawn
from everyshape.processes.server_process import should_fork
from everyshape.processes.worker import Worker, WorkerLimits
from everyshape.protocol.errors import Cancelled, Unavailable, WorkerLost
from everyshape.protocol.request import USE_SERVICE, MethodCall, Preload
from everyshape.stacks.interpreters import Interpreter

_STDERR = 2
_ATTEMPTS = 3

logger = logging.getLogger(__name__)


class WorkerPool(contextlib.AbstractContextManager["WorkerPool"]):
    """The owner of every process of one run. With `verbose`, what workers print goes to standard error.

    A worker is forked from a warmed server. Where that cannot be, it is forked from a cold one, or else spawned.
    """

    def __init__(self, limits: WorkerLimits, verbose: bool = False) -> None:
        self._limits, self._verbose = limits, verbose
        self.stopping = threading.Event()
        self._lock = threading.Lock()
        self._servers: dict[tuple[str, Preload], ForkServer] = {}
        self._unforkable: set[tuple[str, Preload]] = set()
        self._idle: dict[tuple[str, str], list[Worker[Any]]] = defaultdict(list)
        self._waiting: tuple[object, Worker[Any]] | None = None
        self._started: weakref.WeakSet[Worker[Any]] = weakref.WeakSet()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def prepare(self, interpreter: Interpreter, preload: Preload) -> ForkServer | None:
        """Start a fork server without waiting for it. None where workers are not to be forked from it."""
        key = (interpreter.path, preload)
        with self._lock:
            if self.stopping.is_set():
                raise Cancelled
            if key in self._unforkable or not should_fork():
                return None
            if key in self._servers and not self._servers[key].alive:
                self._servers.pop(key).close()
            # One that was started ahead, before the model's libraries were known, need not import torch again.
            plain = (interpreter.path, replace(preload, imports=()))
            if key not in self._servers and plain in self._servers and not self._servers[plain].is_in_use:
                self._servers[key] = self._servers.pop(plain)
                self._servers[key].load(preload)
            if key not in self._servers:
                try:
                    self._servers[key] = ForkServer(interpreter, preload, self.stopping)
                except (OSError, NotImplementedError, ValueError) as error:
                    logger.info("not forking under %s: %s", interpreter.path, error)
                    self._unforkable.add(key)
            return self._servers.get(key)

    def warm_up(self, interpreter: Interpreter, preload: Preload, service: str) -> None:
        """Have a fork server make one more service's warm-up, whose imports its workers then need not repeat."""
        if server := self.prepare(interpreter, preload):
            server.load(Preload(preload.module, warm_up=service))

    def is_warm(self, interpreter: Interpreter, preload: Preload) -> bool:
        """Whether a fork server has made this warm-up, which shows that the exporter works."""
        server = self._servers.get((interpreter.path, preload))
        return server is not None and server.obstacle() is None

    def start(self, interpreter: Interpreter, service: str, preload: Preload | None = None) -> Worker[Any]:
        """A worker that `keep` was given, else a fresh one, with the `Service` of this module of `everyshape.worker`.

        Raises Unavailable where the library that the service needs does not load.
        """
        with self._lock:
            idle = self._idle[interpreter.path, service]
            while idle:
                if (worker := idle.pop()).is_running():
                    return worker
                worker.close()
        home = f"stack {interpreter.stack.name}" if interpreter.stack else "this interpreter"
        for _ in range(_ATTEMPTS):
            try:
                return self._start(interpreter, service, preload or Preload(service))
            except (EOFError, ConnectionError, WorkerLost):
                continue
            except Unavailable as reason:
                stack = interpreter.stack
                repair = f"; rebuild it: everyshape stacks --remove {stack.name}" if stack else ""
                raise Unavailable(
                    f"{home} cannot load {service.rpartition('.')[2]}: {reason}{repair}"
                ) from None
        raise Unavailable(f"{home} dies while it loads {service.rpartition('.')[2]}")

    def keep(self, interpreter: Interpreter, service: str, worker: Worker[Any]) -> None:
        """Have a worker serve again."""
        if worker.alive:
            with self._lock:
                self._idle[interpreter.path, service].append(worker)

    def hand_on(self, holding: object, worker: Worker[Any]) -> None:
        """Keep a worker for whoever next needs what it is `holding`. Only one waits, since it holds a model."""
        with self._lock:
            earlier, self._waiting = self._waiting, (holding, worker)
        if earlier:
            earlier[1].close()

    def take_over(self, holding: object) -> Worker[Any] | None:
        with self._lock:
            if self._waiting is None or self._waiting[0] != holding:
                return None
            worker, self._waiting = self._waiting[1], None
        return worker if worker.is_running() else None

    def retire(self, interpreter: Interpreter) -> None:
        """End the idle workers and fork servers of an interpreter that has no more work."""
        with self._lock:
            for kept in [key for key in self._idle if key[0] == interpreter.path]:
                for worker in self._idle.pop(kept):
                    worker.close()
            for key in [key for key in self._servers if key[0] == interpreter.path]:
                self._servers.pop(key).close()

    def close(self) -> None:
        self.stopping.set()
        with self._lock:
            while self._servers:
                self._servers.popitem()[1].close()
            for worker in list(self._started):
                worker.close()
            self._idle.clear()

    def _start(self, interpreter: Interpreter, service: str, preload: Preload) -> Worker[Any]:
        with open(os.devnull, "wb") as nowhere, contextlib.ExitStack() as cleanup:  # noqa: PTH123
            log = _STDERR if self._verbose else nowhere.fileno()
            launched = self._fork(interpreter, preload, log) or spawn(interpreter, log, self.stopping)
            worker: Worker[Any] = cleanup.enter_context(Worker(launched, self._limits, self.stopping))
            with self._lock:
                self._started.add(worker)
            worker.call(MethodCall(USE_SERVICE, (service,)))
            cleanup.pop_all()
        logger.debug("worker %d serves %s", worker.pid, service)
        return worker

    def _fork(self, interpreter: Interpreter, preload: Preload, log: int) -> Launched | None:
        for wanted in dict.fromkeys([preload, Preload(preload.module)]):
            obstacle: object = None
            # A server that was killed from outside gets one successor.
            for _ in range(2):
                if (server := self.prepare(interpreter, wanted)) is None:
                    break
                obstacle = server.obstacle()
                if isinstance(obstacle, Exception):
                    raise type(obstacle)(*obstacle.args)
                try:
                    if obstacle is None:
                        return server.fork(log)
                except (EOFError, OSError, NotImplementedError) as error:
                    obstacle = repr(error)
                else:
                    if server.alive:
                        break
                server.close()
            self._give_up((interpreter.path, wanted), obstacle)
        return None

    def _give_up(self, key: tuple[str, Preload], obstacle: object) -> None:
        with self._lock:
            if obstacle and key not in self._unforkable:
                logger.info("not forking %s under %s: %s", key[1], key[0], obstacle)
            self._unforkable.add(key)
            if server := self._servers.pop(key, None):
                server.close()
