"""Eager's answers for one subject on one torch, computed once for all of its cells."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from everyshape.compare import EPSILON, NUDGES, Outputs, largest_movement, nudge
from everyshape.engine.lab import Lab
from everyshape.protocol import Tensor
from everyshape.search.cover import Hints, cover
from everyshape.search.probe import Probe, make_inputs, total_bytes
from everyshape.spec.case import ORIGINAL
from everyshape.spec.domain import format_sizes
from everyshape.spec.errors import InputError
from everyshape.spec.signature import Signature
from everyshape.spec.subject import Subject
from everyshape.stacks.errors import LibraryError, WorkerLost
from everyshape.stacks.interpreters import Interpreter
from everyshape.stacks.workers import Worker

TORCH_PARENT = "exporters.torchscript"
_REMEMBERED_BYTES = 128 * 2**20


class EagerLost(Exception):
    """The module itself crashed, hung or ran out of memory, which says nothing about its export."""

    def __init__(self, loss: WorkerLost, sizes: dict[str, int] | None) -> None:
        super().__init__(
            f"eager {loss} " + ("while building the module" if sizes is None else f"at {format_sizes(sizes)}")
        )
        self.transient, self.sizes = loss.transient, sizes


class Answer:
    """Eager's outputs for one probe, or why it rejected the probe. This is `compare.Reference`."""

    def __init__(self, oracle: "Oracle", probe: Probe, inputs: dict[str, Tensor]) -> None:
        self.probe, self.inputs, self._oracle = probe, inputs, oracle
        self.coarsest = oracle.coarsest
        self.rejection: str | None = None
        self.outputs: Outputs = {}
        try:
            self.outputs = self.rerun()
        except LibraryError as error:
            self.rejection = str(error)

    def rerun(self, method: str = "run", inputs: dict[str, Tensor] | None = None) -> Any:
        return self._oracle.call(f"eager.{method}", self.probe.sizes, inputs=inputs or self.inputs)

    def in_float64(self) -> Outputs | None:
        return self._wide

    def movement(self) -> Mapping[str, Any]:
        return self._movement

    @functools.cached_property
    def has_numbers(self) -> bool:
        """Whether there is anything but NaN to compare. An empty output counts: it has a shape."""
        arrays = [tensor.array for tensor in self.outputs.values() if tensor.array.size]
        return bool(self.outputs) and (not arrays or any((array == array).any() for array in arrays))

    def check_repeatable(self) -> None:
        """Raises InputError where eager gives another answer to the same inputs."""
        try:
            again = self.rerun()
        except LibraryError:
            again = {}
        if any(np.any(moved) for moved in largest_movement(self.outputs, [again]).values()):
            raise InputError(
                f"the model is not deterministic: two eager runs at {format_sizes(self.probe.sizes)} gave "
                "different outputs. Take the randomness or state out of forward, or pass noise in as an input"
            )

    @functools.cached_property
    def _wide(self) -> Any:
        try:
            return self.rerun("run_in_float64")
        except LibraryError:
            return None

    def _nudged(self) -> Iterator[Outputs]:
        rng = np.random.default_rng(self.probe.seed)
        for _ in range(NUDGES if any(tensor.is_float for tensor in self.inputs.values()) else 0):
            try:
                yield self.rerun(inputs={name: nudge(tensor, rng) for name, tensor in self.inputs.items()})
            except LibraryError:
                continue

    @functools.cached_property
    def _movement(self) -> dict[str, Any]:
        reruns = list(self._nudged())
        movement = largest_movement(self.outputs, reruns)
        # Randomness would pass for ties, so rule it out wherever most of an output moves by far.
        if any(
            2 * np.sum(moved > 1e-3 * np.abs(self.outputs[n].array.astype(float))) > moved.size
            for n, moved in movement.items()
        ):
            self.check_repeatable()
        return movement


class Oracle:
    def __init__(self, lab: Lab, subject: Subject, torch: Interpreter, train: bool, identify: bool) -> None:
        self._lab, self._subject, self._torch = lab, subject, torch
        self._options = {"threads": lab.settings.threads, "train": train, "identify": identify}
        self._worker: Worker | None = None
        self._facts: dict[str, Any] = {}
        self._answers: dict[Probe, Answer] = {}
        self._latest: Answer | None = None
        self._bytes = 0

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._answers.clear()

    @property
    def facts(self) -> dict[str, Any]:
        """What `eager.open` said of the module. Raises InputError where it can't be built."""
        self._ensure_worker()
        return self._facts

    @functools.cached_property
    def coarsest(self) -> float:
        dtypes = [*self.facts["dtypes"], *(t.dtype for t in self._subject.case.signature.inputs.values())]
        return max(EPSILON.get(dtype, 0.0) for dtype in dtypes)

    def call(self, call: str, sizes: dict[str, int], /, **arguments: Any) -> Any:
        try:
            return self._ensure_worker().call(call, **arguments)
        except WorkerLost as loss:
            raise EagerLost(loss, sizes) from None

    def answer(self, probe: Probe) -> Answer:
        if probe in self._answers:
            return self._answers[probe]
        if self._latest is None or self._latest.probe != probe:
            inputs = make_inputs(self._subject.case.signature, probe)
            if self.facts["has_hook"]:
                inputs = self.call(
                    "eager.apply_hook", probe.sizes, inputs=inputs, sizes=probe.sizes, seed=probe.seed
                )
            self._latest = Answer(self, probe, inputs)
            # Cells go over the same probes in the same order, so keep the first ones rather than the latest.
            size = total_bytes(inputs.values()) + 5 * total_bytes(self._latest.outputs.values()) + 2000
            if self._bytes + size <= _REMEMBERED_BYTES:
                self._answers[probe], self._bytes = self._latest, self._bytes + size
        return self._latest

    @functools.cached_property
    def signature(self) -> Signature:
        """The case's signature, with an example that eager accepts. Raises InputError where there is none."""
        declared, seed = self._subject.case.signature, self._lab.settings.seed
        given = declared.given_example

        def others() -> Iterator[dict[str, int]]:
            points = [p for p in cover(declared, 400, seed, Hints())[0] if given.items() <= p.items()]
            yield from sorted(points, key=lambda p: (min(p.values(), default=2) < 2, -len(set(p.values()))))

        for sizes in itertools.chain(declared.example_choices(), others()):
            answer = self.answer(Probe.at(sizes, seed))
            if answer.rejection is None:
                answer.check_repeatable()
                return declared.with_example(sizes)
        reason = self.answer(Probe.at(declared.example, seed)).rejection
        what = (
            "the example" if len(given) == len(declared.example) and given else "every shape tried, such as"
        )
        raise InputError(
            f"eager rejects {what} {format_sizes(declared.example)}: {reason}. "
            "Check the inputs' dtypes, shapes and values against forward"
        )

    @functools.cached_property
    def survey(self) -> dict[str, Any]:
        example = self.answer(Probe.at(self.signature.example, self._lab.settings.seed))
        survey: dict[str, Any] = example.rerun("survey")
        return survey

    def _ensure_worker(self) -> Worker:
        if self._worker is None or not self._worker.alive:
            worker = self._lab.workers.start(self._torch, TORCH_PARENT)
            try:
                self._facts = worker.call("eager.open", model=self._subject.model(ORIGINAL), **self._options)
            except WorkerLost as loss:
                raise EagerLost(loss, None) from None
            except BaseException:
                worker.close()
                raise
            self._worker = worker
        return self._worker
