"""The experiments that diagnosis can make on one finding."""

import contextlib
import functools
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from everyshape.engine.dims import match_inputs
from everyshape.engine.export import Export
from everyshape.engine.judge import Judge
from everyshape.engine.loaded import Loaded
from everyshape.engine.oracle import TORCH_PARENT, Answer, Oracle
from everyshape.engine.session import Examination
from everyshape.protocol import Tensor
from everyshape.search.probe import Probe
from everyshape.search.trials import Outcome
from everyshape.stacks.catalog import RUNTIMES, Runtime
from everyshape.stacks.errors import LibraryError, WorkerLost
from everyshape.stacks.workers import Worker


class Experiments:
    """`failing` is eager's answer at the counterexample, or at the example where nothing ever ran."""

    def __init__(self, exam: Examination, export: Export, oracle: Oracle, judge: Judge, until: float) -> None:
        self.lab, self.cell, self.result, self.trials = exam.lab, exam.cell, exam.result, exam.trials
        self.export, self.oracle, self.judge, self.until = export, oracle, judge, until
        self.runtime = RUNTIMES[exam.cell.target.runtime]
        self._workers = contextlib.ExitStack()
        self._folders: list[Path] = []
        sizes, contents = exam.result.counterexample, exam.result.replay or {}
        self.failing = export.example
        if sizes is not None:
            self.failing = oracle.answer(Probe.at(sizes, contents.get("seed", 0), contents.get("masks")))

    def close(self) -> None:
        self._workers.close()
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)

    def check_time(self) -> None:
        if time.monotonic() > self.until:
            raise TimeoutError

    def new_path(self) -> Path:
        self._folders.append(self.lab.new_folder())
        return self._folders[-1] / "experiment.onnx"

    @functools.cached_property
    def passing(self) -> list[Answer]:
        """Up to three, near the counterexample and unlike each other, so that few values agree by chance."""
        near = self.trials.passing_near(self.failing.probe)[:60] if self.trials else []
        chosen = near[:1]
        while len(chosen) < min(3, len(near)):
            chosen.append(max(near, key=lambda probe: _novelty(probe, chosen)))
        return [self.oracle.answer(probe) for probe in dict.fromkeys(chosen)]

    @contextlib.contextmanager
    def loading(self, runtime: Runtime, path: Path, **options: object) -> Iterator[Loaded]:
        """Raises LibraryError or WorkerLost where the graph does not load."""
        from_user = self.cell.subject.onnx is not None
        graph = self.export.graph if path == self.export.path else self.lab.describe_graph(path)
        names = match_inputs(self.export.signature, graph, from_user)
        outputs = graph["outputs"] if from_user else ()
        with Loaded(self.lab, runtime, path, names, self.export.example, outputs, **options) as loaded:
            loaded.until = self.until
            loaded.load()
            yield loaded

    def on(self, runtime: Runtime, path: Path, answer: Answer | None = None, **options: object) -> Outcome:
        """How a graph does at the counterexample. One that does not load is `untried`."""
        try:
            with self.loading(runtime, path, **options) as loaded:
                outcome = loaded.attempt_one(answer or self.failing, self.judge)
                return Outcome("untried", outcome.message) if loaded.transient else outcome
        except (LibraryError, WorkerLost) as failure:
            return Outcome("untried", str(failure))

    def captured(self, answer: Answer) -> Outcome:
        """How the program that torch captured does, before any ONNX."""
        return self.judged(lambda: self.call_exporter("run_captured", inputs=answer.inputs), answer)

    def judged(self, run: Callable[[], Sequence[Tensor]], answer: Answer) -> Outcome:
        try:
            return self.judge(run(), answer)
        except LibraryError as error:
            return Outcome("error", str(error))

    def exported_again(self, method: str = "export", **arguments: Any) -> Path:
        """Raises LibraryError or WorkerLost."""
        path = self.new_path()
        # Only dynamo can translate its captured program again; a second trace would see the first one's state.
        if self.export.exporter != "torchscript" and self.export.worker and not self.export.failure:
            self.call_exporter(method, path=str(path), **arguments)
        else:
            with self.export.open_worker(self.export.example.inputs, self.until) as worker:
                self.export.call(worker, method, until=self.until, path=str(path), **arguments)
        return path

    def call_exporter(self, method: str, **arguments: Any) -> Any:
        return self.export.call(self._exporter, method, until=self.until, **arguments)

    def watch(self, method: str, answer: Answer, **arguments: Any) -> Any:
        return self._watcher.call(f"watching.{method}", until=self.until, inputs=answer.inputs, **arguments)

    @functools.cached_property
    def nodes(self) -> list[Mapping[str, Any]]:
        return list(self.lab.call_on_graph("nodes.list_nodes", path=str(self.export.path)))

    @functools.cached_property
    def captured_at(self) -> Answer:
        """A user's graph does not say what it was exported with, but it was right there."""
        unknown = self.cell.subject.onnx and self.passing and self.trials
        wrong_at_example = unknown and self.trials and self.trials(self.export.example.probe).failed
        return self.passing[-1] if wrong_at_example else self.export.example

    @functools.cached_property
    def _exporter(self) -> Worker:
        if self.export.exporter != "torchscript" and self.export.worker and not self.export.failure:
            return self.export.worker
        return self._workers.enter_context(self.export.open_worker(self.captured_at.inputs, self.until))

    @functools.cached_property
    def _watcher(self) -> Worker:
        worker = self._workers.enter_context(
            self.lab.workers.start(self.lab.torch_of(self.cell), TORCH_PARENT)
        )
        worker.call(
            "watching.open", until=self.until, model=self.export.model, threads=self.lab.settings.threads
        )
        return worker


def _novelty(probe: Probe, chosen: Sequence[Probe]) -> tuple[int, bool]:
    new_sizes = sum(all(size not in other.shape for other in chosen) for size in probe.shape)
    return new_sizes, probe not in chosen
