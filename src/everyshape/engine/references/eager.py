"""Eager torch as the reference."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any, TypeVar

from everyshape.engine.dry_runs import DryRunner, ModelDryRunner
from everyshape.engine.references.base import Reference, ReferenceLost
from everyshape.processes.services import ReferenceService
from everyshape.processes.worker import Worker
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.reference import (
    DataReport,
    Fingerprint,
    Measure,
    ModelFacts,
    Perturbation,
    ReferenceOutputs,
    Rerun,
    Survey,
)
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.search.probe import Probe

Reply = TypeVar("Reply")


class EagerReference(Reference):
    """The original module in eval mode, run by eager torch in a worker."""

    service = "references.eager"
    _worker: Worker[ReferenceService] | None = None
    _captured_as: str | None = None
    # The round trip that `start_run` began, which every other use of the worker waits for.
    _running: Sequence[futures.Future[Any]] = ()

    def __exit__(self, *exception: object) -> None:
        self.release()

    @property
    def name(self) -> str:
        return self._captured_as or super().name

    def release(self) -> None:
        futures.wait(self._running)
        self._running = ()
        if self._worker:
            self._worker.close()

    def hand_on(self) -> None:
        if self._worker:
            self.workspace.workers.hand_on(self._holding(), self._worker)
            self._worker = None

    def open(self) -> ModelFacts:
        workspace, cell = self.workspace, self.cell
        # Any server that has torch will do, so take the one that the graph needs in any case.
        worker: Worker[ReferenceService] | None = workspace.workers.take_over(self._holding())
        worker = worker or workspace.workers.start(workspace.torch_of(cell), self.service, cell.preload)
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(worker)
            try:
                self._facts = worker.service.open(cell.problem.model_spec(), workspace.threads)
            except WorkerLost as loss:
                raise ReferenceLost(loss, None) from None
            cleanup.pop_all()
        self._worker, self._captured_as = worker, self._facts.captured_as
        return self._facts

    def run(
        self, each: Sequence[Tensors], until: float | None = None, after: Tensors | None = None
    ) -> list[ReferenceOutputs | LibraryError]:
        return self._ask(lambda model, inputs: model.run(inputs, after), each, until)

    def start_run(
        self, each: Sequence[Tensors], until: float, after: Tensors | None
    ) -> Callable[[], list[ReferenceOutputs | LibraryError]]:
        helper = futures.ThreadPoolExecutor(1)
        running = helper.submit(
            self._living_worker().each, lambda model, inputs: model.run(inputs, after), each, until
        )
        helper.shutdown(wait=False)
        self._running = [running]
        return running.result

    def rerun(
        self,
        inputs: Tensors,
        perturbations: Sequence[Perturbation],
        preferred: Sequence[Tensor],
        one_pass: bool = False,
    ) -> list[Rerun]:
        try:
            return self._living_worker().service.rerun(inputs, list(perturbations), list(preferred), one_pass)
        except LibraryError:
            return []

    def follow(self, inputs: Tensors) -> DataReport | None:
        (reply,) = self._ask(lambda model, given: model.follow(given), [inputs])
        return None if isinstance(reply, LibraryError) else reply

    def force(self, inputs: Tensors, test: str) -> Tensors | None:
        (reply,) = self._ask(lambda model, given: model.force(given, test), [inputs])
        return None if isinstance(reply, LibraryError) else reply

    def measure(self, inputs: Tensors) -> Measure | None:
        (reply,) = self._ask(lambda model, given: model.measure(given), [inputs])
        return None if isinstance(reply, LibraryError) else reply

    def dry_runner(self, example: Tensors) -> DryRunner | None:
        return ModelDryRunner(self.workspace, self.cell, example)

    def functions(self, inputs: Tensors) -> dict[str, list[str]]:
        (reply,) = self._ask(lambda model, given: model.list_functions(given), [inputs])
        return {} if isinstance(reply, LibraryError) else reply

    def fingerprints(self) -> list[Fingerprint]:
        return self._living_worker().service.fingerprint()

    def complete(self, inputs: Tensors, probe: Probe) -> Tensors:
        if not self._facts.has_input_hook:
            return inputs
        return self._living_worker().service.apply_input_hook(inputs, probe.sizes, probe.seed)

    def survey(self, inputs: Tensors) -> Survey:
        return self._living_worker().service.survey(inputs)

    def _ask(
        self,
        call: Callable[[ReferenceService, Tensors], Reply],
        each: Sequence[Tensors],
        until: float | None = None,
    ) -> list[Reply | LibraryError]:
        """Callers take a loss for the doing of their values, so one that came from outside gets a second try."""
        try:
            return self._living_worker().each(call, each, until)
        except WorkerLost as loss:
            if not loss.from_outside:
                raise
        return self._living_worker().each(call, each, until)

    def _holding(self) -> object:
        return self.workspace.torch_of(self.cell).path, self.service, self.cell.problem.model

    def _living_worker(self) -> Worker[ReferenceService]:
        futures.wait(self._running)
        if self._worker is None or not self._worker.alive:
            self.open()
        assert self._worker is not None
        return self._worker


class GradientReference(EagerReference):
    """The original module in training mode. The gradients of its inputs and weights follow its outputs."""

    service = "references.gradients"
