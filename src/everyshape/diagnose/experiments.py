"""The experiments that diagnosis can make on one finding."""

import contextlib
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from everyshape.engine.answers import Answer
from everyshape.engine.comparator import LOST_STATE, Comparisons
from everyshape.engine.graphs.base import Graph
from everyshape.engine.runtime_session import Prober, RuntimeSession
from everyshape.engine.watcher import open_watcher
from everyshape.processes.services import ExporterService, WatcherService
from everyshape.processes.worker import Worker
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.graph import Node
from everyshape.protocol.tensor import Tensor
from everyshape.run.searching import CellRun
from everyshape.search.probe import Probe
from everyshape.search.recipes import ALL_INPUTS, step
from everyshape.search.trials import Outcome
from everyshape.stacks.catalog import Runtime


class Experiments(contextlib.AbstractContextManager["Experiments"]):
    """The workers and files with which one finding is looked into, each started when it is first needed.

    `failing` is the answer at the counterexample, or at the example where nothing ever ran.
    """

    def __init__(self, run: CellRun, graph: Graph, compare: Comparisons, until: float) -> None:
        self.run, self.cell, self.result, self.trials = run, run.cell, run.result, run.trials
        self.graph, self.compare, self.until = graph, compare, until
        self.workspace, self.runtime = graph.workspace, run.cell.runtime
        self.failing = graph.answers.at_counterexample(run.result) or graph.example
        # Whether the machine or the clock cut an experiment short, so that another run may learn more.
        self.cut_short = False
        self._resources = contextlib.ExitStack()
        self._passing: list[Answer] | None = None
        self._nodes: list[Node] | None = None
        self._exporter: Worker[ExporterService] | None = None
        self._watcher: Worker[WatcherService] | None = None

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    @property
    def loses_state(self) -> bool:
        """Whether the finding is that the model keeps state, which no experiment on one call can show."""
        outcome = self.trials and self.trials.outcomes.get(self.failing.probe)
        return bool(outcome and outcome.aspect == LOST_STATE)

    @property
    def is_of_second_run(self) -> bool:
        """Whether the finding shows only as typed, or with TF32."""
        outcome = self.trials and self.trials.outcomes.get(self.failing.probe)
        return bool(outcome and outcome.is_second)

    def check_time(self) -> None:
        if time.monotonic() > self.until:
            raise TimeoutError

    def new_path(self) -> Path:
        folder = self.workspace.new_folder()
        self._resources.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder / "experiment.onnx"

    def new_path_beside_graph(self) -> Path:
        """A path for a graph that shares this one's external data, which runtimes take only from its own folder."""
        path = self.graph.path.with_name(f"experiment-{secrets.token_hex(4)}.onnx")
        self._resources.callback(path.unlink, missing_ok=True)
        return path

    def passing(self) -> list[Answer]:
        """Up to three answers that pass, near the counterexample and unlike each other, so that few agree by chance."""
        if self._passing is None:
            near = self.trials.passing_near(self.failing.probe)[:60] if self.trials else []
            chosen = near[:1]
            while len(chosen) < min(3, len(near)):
                chosen.append(max(near, key=lambda probe: _novelty(probe, chosen)))
            self._passing = [self.graph.answers.at(probe) for probe in dict.fromkeys(chosen)]
        return self._passing

    def captured_at(self) -> Answer:
        """The inputs that the graph was made with. A user's graph does not say, but it was right there."""
        unknown = not (self.graph.is_repeatable or self.graph.is_of_this_model) and self.passing()
        if unknown and self.trials and self.trials(self.graph.example.probe).failed:
            return self.passing()[-1]
        answers = self.graph.answers
        if self.graph.is_of_this_model and answers.spec.samples:
            # A script's example is the first sample.
            values = {ALL_INPUTS: [step("sample", 0)]}
            own = answers.at(Probe.at(self.graph.signature.example, answers.seed, values=values))
            return own if own.outputs else self.graph.example
        return self.graph.example

    def nodes(self) -> list[Node]:
        if self._nodes is None:
            self._nodes = self.workspace.graphs.list_nodes(str(self.graph.path))
        return self._nodes

    @contextlib.contextmanager
    def loading(self, runtime: Runtime, path: Path, **options: object) -> Iterator[Prober]:
        """The graph, or one derived from it, loaded. Raises LibraryError or WorkerLost."""
        info = None if path == self.graph.path else self.workspace.graphs.describe(str(path))
        binding = self.graph.bind(info)
        with RuntimeSession(self.graph, runtime, binding, path, self.until, **options) as session:
            session.load()
            yield Prober(session, self.compare)

    def on(self, runtime: Runtime, path: Path, answer: Answer | None = None, **options: object) -> Outcome:
        """How a graph does at the counterexample. One that does not load is `untried`."""
        try:
            with self.loading(runtime, path, **options) as prober:
                outcome = prober.attempt_one(answer or self.failing)
                self.cut_short |= prober.session.transient
                return Outcome("untried", outcome.message) if prober.session.transient else outcome
        except (LibraryError, WorkerLost) as failure:
            self.cut_short |= isinstance(failure, WorkerLost) and failure.transient
            return Outcome("untried", str(failure))

    def as_exported(self) -> Outcome:
        """How the graph did at the counterexample before later steps changed it."""
        path = self.graph.before_later_steps
        assert path is not None
        binding = self.graph.bind_as_exported(self.workspace.graphs.describe(str(path)))
        session = RuntimeSession(self.graph, self.runtime, binding, path, self.until)
        with session, contextlib.suppress(LibraryError, WorkerLost):
            session.load()
            return Prober(session, self.compare).attempt_one(self.failing)
        return Outcome("untried")

    def captured(self, answer: Answer) -> Outcome:
        """How the program that torch captured does, before any ONNX."""
        return self.judged(lambda: self.exporter().run_captured(answer.inputs), answer)

    def judged(self, run: Callable[[], Sequence[Tensor]], answer: Answer) -> Outcome:
        try:
            return self.compare(run(), answer)
        except LibraryError as error:
            return Outcome("error", str(error))

    def exported_again(self, optimize: bool = True, with_sources: bool = False) -> Path:
        """The file of another export at the same inputs. Raises LibraryError or WorkerLost."""
        path = self.new_path()
        if worker := self.graph.capturing_worker():
            worker.by(self.until).write_graph(str(path), optimize, with_sources)
        else:
            # A second trace would see the state that the first one left.
            with self.graph.open_exporter(self.graph.example.inputs, self.until) as worker:
                worker.by(self.until).write_graph(str(path), optimize, with_sources)
        return path

    def exporter(self) -> ExporterService:
        if self._exporter is None:
            self._exporter = self.graph.capturing_worker() or self._resources.enter_context(
                self.graph.open_exporter(self.captured_at().inputs, self.until)
            )
        return self._exporter.by(self.until)

    def watcher(self) -> WatcherService:
        if self._watcher is None:
            self._watcher = self._resources.enter_context(
                open_watcher(self.graph, self.graph.model, self.until)
            )
        return self._watcher.by(self.until)


def _novelty(probe: Probe, chosen: Sequence[Probe]) -> tuple[int, bool]:
    new_sizes = sum(all(size not in other.shape for other in chosen) for size in probe.shape)
    return new_sizes, probe not in chosen
