"""A graph loaded in a runtime, and how probes come out on it."""

import contextlib
import itertools
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from everyshape.compare.precision import REDRAWS
from everyshape.engine.answers import SMALL_BYTES, Answer, Awaited
from everyshape.engine.binding import Binding
from everyshape.engine.comparator import Comparator, Comparisons
from everyshape.engine.dims import broken_declaration
from everyshape.engine.graphs.base import Graph
from everyshape.engine.references.base import ReferenceLost
from everyshape.processes.services import RuntimeService
from everyshape.processes.worker import Worker
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.runtime import GraphOutputs, LoadReport
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.search.probe import Probe
from everyshape.search.recipes import ALL_INPUTS, is_beyond, origin
from everyshape.search.trials import MOST_OFFERED, Outcome
from everyshape.spec.trees import output_label
from everyshape.stacks.catalog import Runtime

# Each crash costs a new worker: a fork for most runtimes, and many seconds for those that are slow to start.
_MOST_CRASHES, _MOST_SLOW_CRASHES = 400, 3
# A batch is sized to take the first, and is given up for single probes after the second.
_BATCH_SECONDS, _BATCH_PATIENCE = 0.1, 10.0
# Of inputs. The host holds those of a whole batch at once, with both sides' outputs.
_BATCH_BYTES = 2 * 2**20
# Half of what an attempt is offered, so that the next batch is in sight.
_BATCH_PROBES = MOST_OFFERED // 2
# Later probes are larger, so one quick batch does not vouch for a much longer one.
_BATCH_GROWTH = 4
# The seeds of other draws keep clear of those that searches use.
_SEEDS_APART = 1009

# How torch, onnxruntime, numpy and C++ say that an allocation failed.
_OUT_OF_MEMORY = re.compile(
    r"(?i)(?:can't|cannot|failed to|unable to) allocate|bad_?alloc|out of memory|MemoryError"
)

Reply = TypeVar("Reply")


class RuntimeSession(contextlib.AbstractContextManager["RuntimeSession"]):
    """A runtime's worker with one graph loaded. After a crash it loads the graph again in another worker.

    `path` is a file to load in place of the graph, from which it was derived. `options` override the runtime's.
    """

    def __init__(
        self,
        graph: Graph,
        runtime: Runtime,
        binding: Binding,
        path: Path | None = None,
        until: float | None = None,
        **options: object,
    ) -> None:
        self.graph, self.runtime, self.binding = graph, runtime, binding
        self.holds_to_declarations = graph.answers_for_its_shapes and path is None
        # Whether the latest loss of a worker may be the machine's doing.
        self.transient = False
        # The same graph with other rounding, which each input that passes here goes through too.
        self.second: RuntimeSession | None = None
        # Gives the same graph in float32, where it has 16-bit floats.
        self.widened: Callable[[], RuntimeSession] | None = None
        self._loadable = str(path) if path else graph.loadable()
        self._until, self._options = until, options
        self._worker: Worker[RuntimeService] | None = None
        self._turn = contextlib.ExitStack()
        self._crashes, self._spotless = 0, False

    def __exit__(self, *exception: object) -> None:
        if self._worker:
            self.graph.workspace.release_runtime(self.runtime, self._worker, self._spotless)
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
        self._turn.enter_context(self.graph.workspace.turn_on(self.runtime))
        self._worker = self.graph.workspace.start_runtime(self.runtime, **self._options)
        example = self.binding.feed(self.graph.example.inputs)
        (report,) = self._ask(
            lambda runtime, fed: runtime.load_graph(self._loadable, fed), [example], self._until
        )
        if isinstance(report, LibraryError):
            self._worker.close()  # It may still hold an earlier graph.
            raise report
        self._spotless = True
        return report

    def run(self, answers: Sequence[Answer], until: float | None = None) -> list[GraphOutputs | LibraryError]:
        """The graph's outputs for each answer's inputs. Raises as `load` does."""
        return self.call_each(lambda runtime, inputs: runtime.run_graph(inputs), answers, until)

    def call_each(
        self,
        call: Callable[[RuntimeService, Tensors], Reply],
        answers: Sequence[Answer],
        until: float | None = None,
    ) -> list[Reply | LibraryError]:
        """The reply to a call for each answer's inputs. Raises as `load` does."""
        fed = [self.binding.feed(answer.inputs) for answer in answers]
        replies: list[Reply | LibraryError] = []
        while len(replies) < len(fed):
            if self._worker is None or not self._worker.alive:
                self.load()
            replies += self._ask(call, fed[len(replies) :], until or self._until)
        return replies

    def settle_binding(self) -> None:
        """Have the graph try its binding at the example, and go on with the one that it then has."""

        def run(binding: Binding) -> GraphOutputs | None:
            self.binding = binding
            with contextlib.suppress(LibraryError, WorkerLost):
                (got,) = self.run([self.graph.example])
                return None if isinstance(got, LibraryError) else got
            return None

        self.graph.settle_binding(run)
        self.binding = self.graph.bind()

    def crashed(self, loss: WorkerLost) -> Outcome:
        self._crashes += 1
        self.transient = loss.transient
        is_spent = self._crashes >= (_MOST_SLOW_CRASHES if self.runtime.slow_start else _MOST_CRASHES)
        return Outcome("crash", f"{self.runtime.name} {loss}", final=loss.transient or is_spent)

    def note_failure(self) -> None:
        """A graph that went wrong may have corrupted its worker, which then serves no other."""
        self._spotless = False

    def _ask(
        self, call: Callable[[RuntimeService, Tensors], Reply], each: Sequence[Tensors], until: float | None
    ) -> list[Reply | LibraryError]:
        """The replies up to the first error that spoils the worker, which is then ended: the rest only echo it."""
        assert self._worker is not None
        replies, runtime = self._worker.each(call, each, until), self.runtime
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


class Prober:
    """Sends probes through the reference and a loaded graph, and compares the two.

    One that `is_lenient` lets an output pass that breaks its declared shape, and keeps each such in `broken`.
    """

    def __init__(self, session: RuntimeSession, comparisons: Comparisons, is_lenient: bool = False) -> None:
        self._is_lenient = is_lenient
        self.broken: dict[Probe, Outcome] = {}
        self.session, self.comparisons, self._graph = session, comparisons, session.graph
        self._batch_size, self._singly = 1, 0
        # The next batch, which the reference works on while this one is run and compared.
        self._ahead: dict[tuple[Probe, ...], Awaited] = {}
        # The reference runs a small model on one thread, whatever it is allowed.
        is_small = self._graph.answers.facts.weight_bytes < SMALL_BYTES // 2
        self._has_a_spare_core = self._graph.workspace.threads > 1 and is_small

    def attempt(self, probes: Sequence[Probe]) -> list[Outcome]:
        """The outcomes of the first few probes: as many as are cheap enough to share a round trip."""
        started, outcomes = time.monotonic(), None
        batch = () if self._singly else self._batch_of(probes)
        self._singly = max(0, self._singly - 1)
        if len(batch) > 1:
            outcomes = self._attempt_together(batch, probes[len(batch) :])
            self._singly = 0 if outcomes else len(batch)
        outcomes = outcomes or [self._attempt_alone(probes[0])]
        fitting = int(_BATCH_SECONDS * len(outcomes) / max(time.monotonic() - started, 1e-6))
        self._batch_size = max(1, min(_BATCH_GROWTH * len(outcomes), fitting, _BATCH_PROBES))
        return outcomes

    def attempt_one(self, answer: Answer) -> Outcome:
        return self.attempt_keeping_outputs(answer)[0]

    def attempt_keeping_outputs(self, answer: Answer) -> tuple[Outcome, list[Tensor]]:
        if answer.refusal:
            return answer.refusal, []
        try:
            (got,) = self.session.run([answer])
        except LibraryError as error:
            got = error
        except WorkerLost as loss:
            return self.session.crashed(loss), []
        outputs = [] if isinstance(got, LibraryError) else self.session.binding.arrange(got, answer.outputs)
        return self._outcome(got, answer), outputs

    def _attempt_alone(self, probe: Probe) -> Outcome:
        """Far sizes are our choice, so where this machine cannot run one, that is no finding."""
        if probe.sizes in self._graph.signature.domain:
            return self.attempt_one(self._graph.answers.at(probe))
        try:
            outcome = self.attempt_one(self._graph.answers.at(probe))
        except (ReferenceLost, MemoryError) as loss:
            return Outcome("untried", str(loss) or "the inputs do not fit in memory", is_too_large=True)
        if (outcome.kind == "crash" and self.session.transient) or _OUT_OF_MEMORY.search(outcome.message):
            self.session.transient = False
            return Outcome("untried", outcome.message, is_too_large=True)
        return outcome

    def _batch_of(self, probes: Sequence[Probe]) -> tuple[Probe, ...]:
        """The first few, or none where the first is too large to share a round trip."""
        for batch in self._ahead:
            if batch == tuple(probes[: len(batch)]):
                return batch
        sizes = (self._graph.signature.bytes_at(probe.sizes) for probe in probes[: self._batch_size])
        fitting = probes[: sum(total <= _BATCH_BYTES for total in itertools.accumulate(sizes))]
        if self._graph.answers.spec.beyond:
            fitting = list(
                itertools.takewhile(lambda probe: probe.sizes in self._graph.signature.domain, fitting)
            )
        return tuple(fitting)

    def _attempt_together(self, probes: tuple[Probe, ...], later: Sequence[Probe]) -> list[Outcome] | None:
        """The outcomes, or None where a worker was lost: which probe did it is then found one by one."""

        def start(batch: Sequence[Probe]) -> Awaited:
            return self._graph.answers.start_each(batch, time.monotonic() + _BATCH_PATIENCE)

        awaited, self._ahead = self._ahead.get(probes) or start(probes), {}
        if self._has_a_spare_core and len(following := self._batch_of(later)) > 1:
            self._ahead = {following: start(following)}
        answers = awaited()
        if answers is None:
            return None
        try:
            accepted = [answer for answer in answers if not answer.refusal]
            replies = iter(self.session.run(accepted, time.monotonic() + _BATCH_PATIENCE))
        except (LibraryError, WorkerLost):
            return None
        return [answer.refusal or self._outcome(next(replies), answer) for answer in answers]

    def _second_outcome(self, second: RuntimeSession, comparisons: Comparisons, answer: Answer) -> Outcome:
        try:
            (got,) = second.run([answer])
        except LibraryError as error:
            got = error
        except WorkerLost as loss:
            return Outcome(
                "untried", f"{second.runtime.name} {loss} in the second run", is_too_large=loss.transient
            )
        outcome = (
            Outcome("error", str(got))
            if isinstance(got, LibraryError)
            else self._judged(second, comparisons, got, answer)
        )
        if not outcome.failed:
            return outcome
        second.note_failure()
        return replace(
            outcome, message=str(comparisons.comparator.words).format(outcome.message), is_second=True
        )

    def _judged(
        self, session: RuntimeSession, comparisons: Comparisons, got: GraphOutputs, answer: Answer
    ) -> Outcome:
        """A difference that may be a tie or an unlucky value must show at other draws too."""
        outcome = comparisons(session.binding.arrange(got, answer.outputs), answer)
        if outcome.may_be_float32s and self._fails_in_float32(comparisons.comparator, answer):
            return Outcome(
                "untried", f"float32's own rounding moves {output_label(str(outcome.output))} as far"
            )
        probe, needed = answer.probe, outcome.recurrences
        is_drawn = ALL_INPUTS not in dict(probe.values)
        if not needed or (not is_drawn and needed < REDRAWS):
            return outcome
        most = REDRAWS if needed > 1 else 1
        for number in range(1, most + 1) if is_drawn else ():
            other = self._graph.answers.at(replace(probe, seed=probe.seed + number * _SEEDS_APART))
            with contextlib.suppress(LibraryError, WorkerLost):
                for again in () if other.refusal else session.run([other]):
                    outputs = (
                        []
                        if isinstance(again, LibraryError)
                        else session.binding.arrange(again, other.outputs)
                    )
                    needed -= comparisons.comparator.compare(outputs, other).failed
            if not needed:
                return outcome
            if needed > most - number:
                break
        comparisons.may_hurry = False
        return Outcome("untried", "it differs at one draw alone, as rounding beside a tie or a pole makes it")

    def _fails_in_float32(self, comparator: Comparator, answer: Answer) -> bool:
        with contextlib.suppress(LibraryError, WorkerLost):
            for got in self.session.widened().run([answer]) if self.session.widened else ():
                if not isinstance(got, LibraryError):
                    return comparator.compare(
                        self.session.binding.arrange(got, answer.outputs), answer, False
                    ).failed
        return True

    def _outcome(self, got: GraphOutputs | LibraryError, answer: Answer) -> Outcome:
        session, artifact, reruns = self.session, self._graph.artifact, self._graph.answers.rerun_count
        if isinstance(got, LibraryError):
            # With no model to say so, values that we made special and that raise are taken to be outside the domain.
            values = dict(answer.probe.values)
            is_our_doing = not answer.outputs and values and ALL_INPUTS not in values
            outcome = Outcome("rejected" if is_our_doing else "error", str(got))
        else:
            outcome = self._judged(session, self.comparisons, got, answer)
            if outcome.kind == "pass" and session.second and self.comparisons.second:
                outcome = self._second_outcome(session.second, self.comparisons.second, answer)
            # Past the end of a table, as a counter may be, the model's own shapes go wrong too.
            is_usual = not is_beyond(answer.probe.values) and origin(answer.probe.values, "step") is None
            if session.holds_to_declarations and artifact and is_usual and not outcome.failed:
                broken = broken_declaration(artifact, session.binding.feed(answer.inputs), got)
                self.broken |= {answer.probe: broken} if broken else {}
                outcome = outcome if self._is_lenient else broken or outcome
        if outcome.failed:
            session.note_failure()
        return replace(outcome, reruns=self._graph.answers.rerun_count - reruns)
