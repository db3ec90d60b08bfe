"""A graph loaded in a runtime, and how probes come out on it."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from everyshape.engine.judge import Judge
from everyshape.engine.lab import Lab
from everyshape.engine.oracle import SMALL_BYTES, Answer, Oracle
from everyshape.protocol import Tensor
from everyshape.search.probe import Probe
from everyshape.search.trials import Outcome
from everyshape.stacks.catalog import Runtime
from everyshape.stacks.errors import LibraryError, WorkerLost
from everyshape.stacks.workers import Worker

# Each crash costs a new worker: a fork for most runtimes, and many seconds for those that are slow to start.
_MOST_CRASHES, _MOST_SLOW_CRASHES = 400, 3
# A batch is sized to take the first, and is given up for single probes after the second.
_BATCH_SECONDS, _BATCH_PATIENCE = 0.1, 10.0


class Loaded:
    """`names` maps the graph's inputs to ours. `outputs` are the graph's, where they may be in another order."""

    def __init__(
        self,
        lab: Lab,
        runtime: Runtime,
        path: Path,
        names: Mapping[str, str],
        example: Answer,
        outputs: Sequence[str] = (),
        **options: object,
    ) -> None:
        self._lab, self._runtime, self._path, self._options = lab, runtime, path, options
        self.names, self._example, self.outputs = names, example, list(outputs)
        self._worker: Worker | None = None
        self._crashes = 0
        self._spotless = False
        self._batch_size, self._singly = 1, 0
        self.transient = False
        self.until: float | None = None

    def __enter__(self) -> "Loaded":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._worker:
            self._lab.release_runtime(self._runtime, self._worker, self._spotless)
            self._worker = None

    def load(self) -> dict[str, Any]:
        """Raises LibraryError or WorkerLost."""
        self._worker = self._lab.start_runtime(self._runtime, **self._options)
        call, example = f"runtimes.{self._runtime.module}.load", self._feed(self._example)
        facts: dict[str, Any] = self._worker.call(
            call, until=self.until, path=str(self._path), example=example
        )
        self._spotless = True
        return facts

    def run(self, answers: Sequence[Answer], method: str = "run", until: float | None = None) -> list[Any]:
        """For each answer's inputs, the outputs or a LibraryError. Raises WorkerLost."""
        if self._worker is None or not self._worker.alive:
            self.load()
        assert self._worker is not None
        each = [{"inputs": self._feed(answer)} for answer in answers]
        return self._worker.call_each(f"runtimes.{self._runtime.module}.{method}", each, until or self.until)

    def attempt(self, probes: Sequence[Probe], oracle: Oracle, judge: Judge) -> list[Outcome]:
        """The outcomes of the first few probes: as many as are cheap enough to share a round trip."""
        started, signature = time.monotonic(), oracle.signature
        batch = probes[: 1 if self._singly else self._batch_size]
        self._singly = max(0, self._singly - 1)
        outcomes = None
        if len(batch) > 1:
            batch = batch[
                : next((i for i, p in enumerate(batch) if signature.bytes_at(p.sizes) > SMALL_BYTES), None)
            ]
        if len(batch) > 1:
            outcomes = self._attempt_together(batch, oracle, judge)
            self._singly = 0 if outcomes else len(batch)
        outcomes = outcomes or [self.attempt_one(oracle.answer(probes[0]), judge)]
        each = (time.monotonic() - started) / len(outcomes)
        self._batch_size = max(1, min(4 * len(outcomes), int(_BATCH_SECONDS / (each + 1e-6))))
        return outcomes

    def attempt_one(self, answer: Answer, judge: Judge) -> Outcome:
        if answer.rejection is not None:
            return Outcome("rejected", answer.rejection)
        try:
            (got,) = self.run([answer])
        except LibraryError as error:
            got = error
        except WorkerLost as loss:
            self._crashes += 1
            self.transient = loss.transient
            spent = self._crashes >= (_MOST_SLOW_CRASHES if self._runtime.slow_start else _MOST_CRASHES)
            return Outcome("crash", f"{self._runtime.name} {loss}", final=loss.transient or spent)
        return self._outcome(got, answer, judge)

    def _attempt_together(
        self, probes: Sequence[Probe], oracle: Oracle, judge: Judge
    ) -> list[Outcome] | None:
        """None where a worker was lost: which probe did it is then found one by one."""
        answers = oracle.answers(probes, time.monotonic() + _BATCH_PATIENCE)
        if answers is None:
            return None
        try:
            accepted = [answer for answer in answers if answer.rejection is None]
            replies = iter(self.run(accepted, until=time.monotonic() + _BATCH_PATIENCE))
        except (LibraryError, WorkerLost):
            return None
        return [
            self._outcome(next(replies), a, judge)
            if a.rejection is None
            else Outcome("rejected", a.rejection)
            for a in answers
        ]

    def _outcome(self, got: Any, answer: Answer, judge: Judge) -> Outcome:
        if isinstance(got, LibraryError):
            outcome = Outcome("error", str(got))
        elif self.outputs and sorted(self.outputs) == sorted(answer.outputs):
            outcome = judge([got[self.outputs.index(name)] for name in answer.outputs], answer)
        else:
            outcome = judge(got, answer)
        self._spotless &= not outcome.failed
        return outcome

    def _feed(self, answer: Answer) -> dict[str, Tensor]:
        return {theirs: answer.inputs[ours] for theirs, ours in self.names.items()}
