"""What the cells of one run share."""

import contextlib
import copy
import dataclasses
import filecmp
import logging
import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from filelock import FileLock

from everyshape.engine.cell import Cell
from everyshape.engine.scratch import Scratch
from everyshape.events import Event, Listener, ignore
from everyshape.options import Options
from everyshape.processes.pool import WorkerPool
from everyshape.processes.services import GraphService, RuntimeService
from everyshape.processes.worker import Proxy, Worker, WorkerLimits
from everyshape.protocol.errors import Unavailable, WorkerLost
from everyshape.protocol.graph import Artifact
from everyshape.protocol.request import MethodCall, Preload
from everyshape.spec.files import users_path
from everyshape.stacks.build import LOCK, acquire
from everyshape.stacks.catalog import TORCH_STACKS, Runtime, cache_folder
from everyshape.stacks.interpreters import Interpreter, Interpreters

GRAPH_READER = "graph"
# Each job holds a torch of its own, so more than this run out of memory sooner than they save time.
_MOST_CORES = 8
# Every runtime that is listed loads this opset.
_OPSET_OF_ALL = 11

logger = logging.getLogger(__name__)


def usable_cores(asked: int | None = None) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # OpenMP takes a list, of which the first is for the outermost level.
    allowed = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return asked or min(cores, _MOST_CORES, int(allowed) if allowed.isdecimal() and int(allowed) else cores)


def _stamp(files: Sequence[Path]) -> object:
    """What changes when any of some files is written."""
    return tuple((file, (stat := file.stat()).st_ino, stat.st_size, stat.st_ctime_ns) for file in files)


def _has_same_bytes(one: Path, other: Path) -> bool:
    return one == other or filecmp.cmp(one, other, shallow=False)


class Workspace(contextlib.AbstractContextManager["Workspace"]):
    """The resources of one run: its options, interpreters, workers and scratch folder, and who hears its events."""

    def __init__(self, options: Options, listener: Listener = ignore) -> None:
        self.options, self._listener = options, listener
        # The threads of each worker, which the owner sets once it knows how many cells run at once.
        self.threads = 1
        self.workers = WorkerPool(WorkerLimits(options.timeout, options.memory), options.verbose)
        self.interpreters = Interpreters(self.emit, self.workers.stopping)
        self._scratch: Scratch | None = None
        self._unusable: dict[object, str | None] = {}
        self._described: dict[object, Artifact] = {}
        self._locks: dict[object, threading.Lock] = defaultdict(threading.Lock)
        self._gpu = FileLock(cache_folder() / f"gpu{LOCK}")

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.workers.close()
        self.interpreters.close()
        if self._scratch:
            self._scratch.remove()

    def with_options(self, **changes: Any) -> "Workspace":
        """A view with other options, which shares all else and is not to be closed."""
        self.new_folder().rmdir()
        view = copy.copy(self)
        view.options = self.options.but(**changes)
        return view

    def emit(self, event: Event) -> None:
        """Log an event and pass it on, one at a time."""
        logger.log(event.level, "%s", event)
        with self._locks["events"]:
            self._listener(event)

    def new_folder(self) -> Path:
        with self._locks["scratch"]:
            if self._scratch is None:
                self._scratch = Scratch()
        return Path(tempfile.mkdtemp(dir=self._scratch.path))

    def torch_of(self, cell: Cell) -> Interpreter:
        if cell.runtime.stack.torch:
            return self.interpreters.of_stack(cell.runtime.stack)
        if cell.python is not None:
            return self.interpreters.at(cell.python)
        return self.interpreters.of_stack(TORCH_STACKS[cell.torch])

    def finish_torch(self, cell: Cell, remove: bool) -> None:
        """Free the memory, and with `remove` the disk, that this cell's torch takes."""
        with contextlib.suppress(Unavailable):
            interpreter = self.torch_of(cell)
            self.workers.retire(interpreter)
            if remove and interpreter.stack:
                self.interpreters.remove(interpreter.stack)

    def versions(self, cell: Cell) -> dict[str, str]:
        """The versions that really run this cell."""
        runtime = cell.runtime
        host = self.interpreters.hosting(runtime)
        parts = [
            f"{names[0]} {host.version(*names)}" for names in (runtime.package, runtime.runs_on) if names
        ]
        versions = {"runtime": ", ".join(parts)}
        if cell.after:
            tools = (f"{t.package[0]} {self.interpreters.hosting(t).version(*t.package)}" for t in cell.after)
            versions["after"] = ", ".join(dict.fromkeys(tools))
        if runtime.driver and (gpus := self.interpreters.gpus()):
            versions["gpu"] = "; ".join(dict.fromkeys(map(str, gpus)))
        if not cell.problem.has_torch_model:
            return versions
        torch = self.torch_of(cell)
        installed = {name: version for name in ("onnx", "onnxscript") if (version := torch.version(name))}
        return {"torch": torch.torch, **installed, **versions}

    def start_runtime(self, runtime: Runtime, **options: object) -> Worker[RuntimeService]:
        worker = self.workers.start(self.interpreters.hosting(runtime), runtime.service)
        worker.service.configure({**self.options_of(runtime), **options}, self.threads)
        return worker

    def options_of(self, runtime: Runtime) -> dict[str, Any]:
        libraries = [str(path) for path in self.options.custom_ops]
        return {**runtime.options, "custom_ops": libraries} if libraries else dict(runtime.options)

    def release_runtime(
        self, runtime: Runtime, worker: Worker[RuntimeService], spotless: bool = True
    ) -> None:
        """Keep a runtime's worker or end it. A failure may have corrupted it: it then stays only if slow to start."""
        # A runtime that has its own torch exports, and exports leak state. An idle one on a GPU holds its memory.
        if worker.alive and (spotless or runtime.slow_start) and not (runtime.stack.torch or runtime.driver):
            self.workers.keep(self.interpreters.hosting(runtime), runtime.service, worker)
        else:
            worker.close()

    def turn_on(self, runtime: Runtime) -> contextlib.AbstractContextManager[object]:
        """The right to use a runtime. The GPU goes to one job at a time, of all the runs that share a cache folder."""
        if not runtime.driver:
            return contextlib.nullcontext()
        with users_path(cache_folder(), "write to"):
            return acquire(self._gpu, self.workers.stopping)

    def require_runtime(self, runtime: Runtime) -> None:
        """Raises Unavailable unless the runtime really works on this machine."""

        def why_unusable() -> str | None:
            with self.turn_on(runtime):
                worker = self.start_runtime(runtime)
                reason = self._probe(worker) if runtime.probed or self.options.custom_ops else None
                self.release_runtime(runtime, worker)
            return reason

        self.require(runtime.name, why_unusable, runtime.python)

    def loads_opset(self, runtime: Runtime, opset: int) -> bool:
        with self.turn_on(runtime), self.start_runtime(runtime) as worker:
            return self._probe(worker, opset) is None

    def _probe(self, worker: Worker[RuntimeService], opset: int = _OPSET_OF_ALL) -> str | None:
        """Why a runtime's worker cannot run a trivial graph."""
        path = str(self.new_folder() / "probe.onnx")
        self.graphs.write_probe(path, opset)
        return worker.service.why_unusable(path)

    def require(self, name: str, why_unusable: Callable[[], str | None], python: str | None = None) -> None:
        """Raises Unavailable with the reason that a test gives. The test is made once for each name and Python."""
        with self._locks[name, python]:
            if (name, python) not in self._unusable:
                try:
                    self._unusable[name, python] = why_unusable()
                except WorkerLost as loss:
                    raise Unavailable(f"{name} {loss} while it started") from None
        if reason := self._unusable[name, python]:
            raise Unavailable(reason)

    @property
    def graphs(self) -> GraphService:
        """The service that reads and rewrites ONNX files. Each call goes to a worker that is idle."""
        return cast(GraphService, Proxy(self._ask_graph_reader))

    def describe(self, path: Path) -> Artifact:
        """A file's facts. One that is read again, or is a copy of one that was read, costs only a comparison."""
        for stamp, known in list(self._described.items()):
            files = [Path(known.path).parent / name for name in (Path(known.path).name, *known.data_files)]
            ours = [path, *(path.parent / name for name in known.data_files)]
            with contextlib.suppress(OSError):
                if stamp == _stamp(files) and all(map(_has_same_bytes, files, ours)):
                    return dataclasses.replace(known, path=str(path))
        artifact = self.graphs.describe(str(path))
        self._described[_stamp([path, *(path.parent / name for name in artifact.data_files)])] = artifact
        return artifact

    def start_graph_worker(self, service: str) -> Worker[Any]:
        """A worker of its own, for a service that needs only onnx."""
        return self.workers.start(self.interpreters.for_graphs(), service, Preload(GRAPH_READER))

    def _ask_graph_reader(self, call: MethodCall) -> Any:
        interpreter = self.interpreters.for_graphs()
        worker = self.workers.start(interpreter, GRAPH_READER)
        try:
            return worker.call(call)
        finally:
            self.workers.keep(interpreter, GRAPH_READER, worker)
