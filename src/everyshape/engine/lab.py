"""What the cells of one run share: interpreters, workers and a scratch folder."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

import psutil

from everyshape.engine.cell import Cell, Settings
from everyshape.stacks.build import Announce
from everyshape.stacks.catalog import RUNTIMES, STACKS, TORCH_STACKS, Runtime
from everyshape.stacks.errors import Unavailable, WorkerLost
from everyshape.stacks.interpreters import Interpreter, Interpreters
from everyshape.stacks.workers import Limits, Worker, Workers

_SCRATCH_PREFIX = "everyshape-run-"


class Lab:
    def __init__(self, settings: Settings, announce: Announce = lambda message: None) -> None:
        self.settings = settings
        self.workers = Workers(Limits(settings.timeout, settings.memory), settings.verbose)
        self.interpreters = Interpreters(announce, self.workers.stopping)
        self._scratch: Path | None = None
        self._unusable: dict[str, str | None] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.workers.close()
        self.interpreters.close()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def new_folder(self) -> Path:
        with self._locks["scratch"]:
            if self._scratch is None:
                _remove_abandoned_scratch()
                self._scratch = Path(tempfile.mkdtemp(prefix=f"{_SCRATCH_PREFIX}{os.getpid()}-"))
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def torch_of(self, cell: Cell) -> Interpreter:
        runtime = RUNTIMES[cell.target.runtime]
        if runtime.trains:
            return self.interpreters.of_stack(STACKS[runtime.stack])
        if cell.python is not None:
            return self.interpreters.at(cell.python)
        return self.interpreters.of_stack(TORCH_STACKS[cell.target.torch])

    def finish_torch(self, cell: Cell, remove: bool) -> None:
        """Free the memory, and with `remove` the disk, that this cell's torch takes."""
        with contextlib.suppress(Unavailable):
            interpreter = self.torch_of(cell)
            self.workers.retire(interpreter)
            if remove and interpreter.stack:
                self.interpreters.remove(interpreter.stack)

    def host_of(self, runtime: Runtime) -> Interpreter:
        if runtime.trains:
            return self.interpreters.of_stack(STACKS[runtime.stack])
        return self.interpreters.for_runtime(runtime)

    def versions(self, cell: Cell) -> dict[str, str]:
        runtime = RUNTIMES[cell.target.runtime]
        host, torch = self.host_of(runtime), self.torch_of(cell)
        parts = [f"{runtime.package[0]} {host.version(*runtime.package)}"]
        if runtime.runs_on:
            parts.append(f"{runtime.runs_on[0]} {host.version(*runtime.runs_on)}")
        installed = {name: version for name in ("onnx", "onnxscript") if (version := torch.version(name))}
        return {"torch": torch.torch, **installed, "runtime": ", ".join(parts)}

    def start_runtime(self, runtime: Runtime, **options: object) -> Worker:
        worker = self.workers.start(self.host_of(runtime), f"runtimes.{runtime.module}")
        worker.call(
            f"runtimes.{runtime.module}.configure",
            options={**runtime.options, **options},
            threads=self.settings.threads,
        )
        return worker

    def release_runtime(self, runtime: Runtime, worker: Worker, spotless: bool = True) -> None:
        """A worker in which something went wrong may be corrupt, so it serves again only if a new one is dear."""
        if worker.alive and (spotless or runtime.slow_start) and not runtime.trains:
            self.workers.keep(self.host_of(runtime), f"runtimes.{runtime.module}", worker)
        else:
            worker.close()

    def require_runtime(self, runtime: Runtime) -> None:
        """Raises Unavailable unless the runtime really works on this machine."""
        with self._locks[runtime.name]:
            if runtime.name not in self._unusable:
                try:
                    worker = self.start_runtime(runtime)
                    self._unusable[runtime.name] = worker.call(f"runtimes.{runtime.module}.why_unusable")
                    self.release_runtime(runtime, worker)
                except WorkerLost as loss:
                    raise Unavailable(f"{runtime.name} {loss} while it started") from None
        if reason := self._unusable[runtime.name]:
            raise Unavailable(reason)

    def call_on_graph(self, call: str, /, **arguments: Any) -> Any:
        """Call a worker that has onnx, and keeps nothing from one call to the next."""
        interpreter = self.interpreters.for_graphs()
        worker = self.workers.start(interpreter, "graph")
        try:
            return worker.call(call, **arguments)
        finally:
            self.workers.keep(interpreter, "graph", worker)

    def describe_graph(self, path: Path) -> dict[str, Any]:
        description: dict[str, Any] = self.call_on_graph("graph.describe", path=str(path))
        return description


def _remove_abandoned_scratch() -> None:
    """A host that was killed could not clean up after itself."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
        with contextlib.suppress(ValueError, OSError):
            owner = int(folder.name.removeprefix(_SCRATCH_PREFIX).partition("-")[0])
            if not psutil.pid_exists(owner) and folder.stat().st_uid == os.getuid():
                shutil.rmtree(folder, ignore_errors=True)
