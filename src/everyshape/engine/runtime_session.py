"""A graph loaded in a runtime, and how probes come out on it."""

import contextlib
import itertools
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from everyshape.engine.answers import SMALL_BYTES, Answer, Awaited
from everyshape.engine.binding import Binding
from everyshape.engine.declared_shapes import broken_declaration
from everyshape.engine.graphs.base import Graph
from everyshape.engine.judge import Judge
from everyshape.processes.services import RuntimeService
from everyshape.processes.worker import Worker
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.runtime import GraphOutputs, LoadReport
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.search.probe import Probe
from everyshape.search.recipes import ALL_INPUTS
from everyshape.search.trials import MOST_OFFERED, Outcome, Trials
from everyshape.sources.graph_file import GraphModel
from everyshape.stacks.catalog import Runtime

# Each crash costs a new worker: a fork for most runtimes, and many seconds for those that are slow to start.
_MOST_CRASHES, _MOST_SLOW_CRASHES = 400, 3
# A batch is sized to take the first, and is given up for single probes after the second.
_BATCH_SECONDS, _BATCH_PATIENCE = 0.1, 10.0
# Of inputs. The host holds those of a whole batch at once, with both sides' outputs.
_BATCH_BYTES = 2 * 2**20
# Half of what an attempt is offered, so that the next batch is in sight.
_BATCH_PROBES = MOST_OFFERED // 2

Reply = TypeVar("Reply")


def _run_graph(runtime: RuntimeService, inputs: Tensors) -> GraphOutputs:
    return runtime.run_graph(inputs)


class RuntimeSession(contextlib.AbstractContextManager["RuntimeSession"]):
    """A runtime's worker with one graph loaded. After a crash it loads the graph again in another worker.

    `path` is a file to load in place of the graph, from which it was derived. `options` override the runtime's.
    """

    def __init__(
        self,
        graph: Graph,
        runtime: Runtime,
        binding: Binding,
        judge: Judge,
        path: Path | None = None,
        until: float | None = None,
        **options: object,
    ) -> None:
        self.graph, self._runtime, self._binding, self._judge = graph, runtime, binding, judge
        self._loadable = str(path) if path else graph.loadable()
        self._until, self._options = until, options
        self._worker: Worker[RuntimeService] | None = None
        self._turn = contextlib.ExitStack()
        self._crashes = 0
        self._spotless = False
        self._batch_size, self._singly = 1, 0
        # The next batch, which the reference works on while this one is run and judged.
        self._ahead: dict[tuple[Probe, ...], Awaited] = {}
        # The reference runs a small model on one thread, whatever it is allowed.
        self._has_a_spare_core = (
            graph.workspace.settings.threads > 1 and graph.answers.facts.weight_bytes < SMALL_BYTES // 2
        )
        # Whether the latest loss of a worker may be the machine's doing.
        self.transient = False
        source = graph.cell.subject.source
        is_alone = isinstance(source, GraphModel) and source.is_on_trial
        self.holds_to_declarations = (is_alone or graph.answers_for_its_shapes) and path is None

    def __exit__(self, *exception: object) -> None:
        if self._worker:
            self.graph.workspace.release_runtime(self._runtime, self._worker, self._spotless)
            self._worker = None
        self._turn.close()

    @contextlib.contextmanager
    def off_the_record(self, until: float) -> Iterator[None]:
        """A time in which a lost worker says nothing of the graph's verdict, and is forgotten afterwards."""
        before, self._until = (self._until, self._crashes, self.transient), until
        try:
            yield
        finally:
            self._until, self._crashes, self.transient = before

    def load(self) -> LoadReport:
        """Raises LibraryError or WorkerLost."""
        self._turn.enter_context(self.graph.workspace.turn_on(self._runtime))
        self._worker = self.graph.workspace.start_runtime(self._runtime, **self._options)
        example = self._binding.feed(self.graph.example.inputs)
        (report,) = self._ask(
            lambda runtime, given: runtime.load_graph(self._loadable, given), [example], self._until
        )
        if isinstance(report, LibraryError):
            raise report
        self._spotless = True
        return report

    def call_each(
        self,
        call: Callable[[RuntimeService, Tensors], Reply],
        answers: Sequence[Answer],
        until: float | None = None,
    ) -> list[Reply | LibraryError]:
        """The reply to a call for each answer's inputs. Raises as `load` does."""
        fed = [self._binding.feed(answer.inputs) for answer in answers]
        replies: list[Reply | LibraryError] = []
        while len(replies) < len(fed):
            if self._worker is None or not self._worker.alive:
                self.load()
            replies += self._ask(call, fed[len(replies) :], until or self._until)
        return replies

    def attempt(self, probes: Sequence[Probe]) -> list[Outcome]:
        """The outcomes of the first few probes: as many as are cheap enough to share a round trip."""
        started, outcomes = time.monotonic(), None
        batch = () if self._singly else self._batch_of(probes)
        self._singly = max(0, self._singly - 1)
        if len(batch) > 1:
            outcomes = self._attempt_together(batch, probes[len(batch) :])
            self._singly = 0 if outcomes else len(batch)
        outcomes = outcomes or [self.attempt_one(self.graph.answers.at(probes[0]))]
        each = (time.monotonic() - started) / len(outcomes)
        self._batch_size = max(1, min(4 * len(outcomes), int(_BATCH_SECONDS / (each + 1e-6)), _BATCH_PROBES))
        return outcomes

    def attempt_one(self, answer: Answer) -> Outcome:
        return self.attempt_keeping_outputs(answer)[0]

    def attempt_keeping_outputs(self, answer: Answer) -> tuple[Outcome, list[Tensor]]:
        if answer.rejection is not None:
            return Outcome("rejected", answer.rejection), []
        try:
            (got,) = self.call_each(_run_graph, [answer])
        except LibraryError as error:
            got = error
        except WorkerLost as loss:
            self._crashes += 1
            self.transient = loss.transient
            spent = self._crashes >= (_MOST_SLOW_CRASHES if self._runtime.slow_start else _MOST_CRASHES)
            return Outcome("crash", f"{self._runtime.name} {loss}", final=loss.transient or spent), []
        return self._outcome(got, answer), [] if isinstance(got, LibraryError) else self._binding.arrange(
            got, answer.outputs
        )

    def settle_binding(self) -> Binding:
        """Have the graph try its binding at the example, and go on with the one that it then has."""

        def run(binding: Binding) -> GraphOutputs | None:
            self._binding = binding
            with contextlib.suppress(LibraryError, WorkerLost):
                (got,) = self.call_each(_run_graph, [self.graph.example])
                return None if isinstance(got, LibraryError) else got
            return None

        self.graph.settle_binding(run)
        self._binding = self.graph.bind()
        return self._binding

    def confirm(self, trials: Trials, failures: Sequence[Probe]) -> bool:
        """Whether these mismatches stand when they are judged without haste. If not, there will be no more of it."""
        if not self._judge.has_hurried or trials.ended:
            return True
        self._judge.may_hurry = False
        for probe in (probe for probe in failures if trials(probe).kind == "mismatch"):
            outcome = self.attempt_one(self.graph.answers.at(probe))
            if not outcome.failed:
                return False
            trials.outcomes[probe] = outcome
        self._judge.may_hurry = True
        return True

    def _ask(
        self, call: Callable[[RuntimeService, Tensors], Reply], each: Sequence[Tensors], until: float | None
    ) -> list[Reply | LibraryError]:
        """The replies up to the first error that spoils the worker, which is then ended: the rest only echo it."""
        assert self._worker is not None
        replies, runtime = self._worker.each(call, each, until), self._runtime
        for index, error in enumerate(replies):
            if not isinstance(error, LibraryError):
                continue
            if runtime.transient_errors and re.search(runtime.transient_errors, str(error)):
                self._worker.close()
                raise WorkerLost(f"ran out of memory on its device: {error}", transient=True)
            if runtime.fatal_errors and re.search(runtime.fatal_errors, str(error)):
                self._worker.close()
                return replies[: index + 1]
        return replies

    def _batch_of(self, probes: Sequence[Probe]) -> tuple[Probe, ...]:
        """The first few, or none where the first is too large to share a round trip."""
        for batch in (batch for batch in self._ahead if batch == tuple(probes[: len(batch)])):
            return batch
        sizes = (self.graph.signature.bytes_at(probe.sizes) for probe in probes[: self._batch_size])
        return tuple(probes[: sum(total <= _BATCH_BYTES for total in itertools.accumulate(sizes))])

    def _attempt_together(self, probes: tuple[Probe, ...], later: Sequence[Probe]) -> list[Outcome] | None:
        """The outcomes, or None where a worker was lost: which probe did it is then found one by one."""

        def start(batch: Sequence[Probe]) -> Awaited:
            return self.graph.answers.start_each(batch, time.monotonic() + _BATCH_PATIENCE)

        awaited, self._ahead = self._ahead.get(probes) or start(probes), {}
        if self._has_a_spare_core and len(following := self._batch_of(later)) > 1:
            self._ahead = {following: start(following)}
        answers = awaited()
        if answers is None:
            return None
        try:
            accepted = [answer for answer in answers if answer.rejection is None]
            replies = iter(self.call_each(_run_graph, accepted, time.monotonic() + _BATCH_PATIENCE))
        except (LibraryError, WorkerLost):
            return None
        return [
            self._outcome(next(replies), a) if a.rejection is None else Outcome("rejected", a.rejection)
            for a in answers
        ]

    def _outcome(self, got: GraphOutputs | LibraryError, answer: Answer) -> Outcome:
        if isinstance(got, LibraryError):
            # With no model to say so, values that we made special and that raise are taken to be outside the domain.
            is_our_doing = (
                not answer.outputs and answer.probe.values and ALL_INPUTS not in dict(answer.probe.values)
            )
            outcome = Outcome("rejected" if is_our_doing else "error", str(got))
        else:
            outcome = self._judge(self._binding.arrange(got, answer.outputs), answer)
            if self.holds_to_declarations and self.graph.info and not outcome.failed:
                outcome = (
                    broken_declaration(self.graph.info, self._binding.feed(answer.inputs), got) or outcome
                )
        self._spotless &= not outcome.failed
        return outcome
