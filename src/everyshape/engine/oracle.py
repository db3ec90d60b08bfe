"""Eager's answers for one subject on one torch, computed once for all of its cells."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from everyshape.compare import EPSILON, NUDGES, Outputs, largest_movement, nudge
from everyshape.engine.lab import Lab
from everyshape.protocol import Tensor
from everyshape.search.aim import other_paths
from everyshape.search.cover import Hints, Point, cover
from everyshape.search.probe import Probe, make_inputs, total_bytes
from everyshape.search.trials import Outcome
from everyshape.spec.case import ORIGINAL
from everyshape.spec.domain import format_sizes
from everyshape.spec.errors import InputError
from everyshape.spec.signature import Signature
from everyshape.spec.subject import Subject
from everyshape.stacks.errors import LibraryError, WorkerLost
from everyshape.stacks.interpreters import Interpreter
from everyshape.stacks.workers import Worker

TORCH_PARENT = "exporters.torchscript"
SMALL_BYTES = 1 << 20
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

    def __init__(self, oracle: "Oracle", probe: Probe, inputs: dict[str, Tensor], reply: Any) -> None:
        self.probe, self.inputs, self._oracle = probe, inputs, oracle
        self.coarsest = oracle.coarsest
        self.rejection = str(reply) if isinstance(reply, LibraryError) else None
        self.outputs: Outputs = {} if isinstance(reply, LibraryError) else reply
        self.bytes = total_bytes([*inputs.values(), *self.outputs.values()])
        # Graphs at other opsets mostly give the very same bytes, which need no second judging.
        self.judged: dict[bytes, Outcome] = {}

    def rerun(self, method: str = "run") -> Any:
        return self._oracle.call(f"eager.{method}", self.probe.sizes, inputs=self.inputs)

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
    def _wide(self) -> Outputs | None:
        try:
            return dict(self.rerun("run_in_float64"))
        except LibraryError:
            return None

    def _nudged(self) -> Iterator[Outputs]:
        rng = np.random.default_rng(self.probe.seed)
        left = NUDGES if any(tensor.is_float for tensor in self.inputs.values()) else 0
        together = NUDGES if self.bytes < SMALL_BYTES else 1
        for _ in range(left // together):
            each = [{"inputs": {n: nudge(t, rng) for n, t in self.inputs.items()}} for _ in range(together)]
            replies = self._oracle.call_each("eager.run", self.probe.sizes, each)
            yield from (reply for reply in replies if not isinstance(reply, LibraryError))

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

    def call_each(self, call: str, sizes: dict[str, int], each: Sequence[dict[str, Any]]) -> list[Any]:
        try:
            return self._ensure_worker().call_each(call, each)
        except WorkerLost as loss:
            raise EagerLost(loss, sizes) from None

    def answer(self, probe: Probe) -> Answer:
        if probe in self._answers:
            return self._answers[probe]
        if self._latest is None or self._latest.probe != probe:
            inputs = self._inputs(probe)
            (reply,) = self.call_each("eager.run", probe.sizes, [{"inputs": inputs}])
            self._latest = self._remember(Answer(self, probe, inputs, reply))
        return self._latest

    def answers(self, probes: Sequence[Probe], until: float) -> list[Answer] | None:
        """In one round trip. None where that went wrong, and asking one by one will show why."""
        inputs = {probe: self._inputs(probe) for probe in probes if probe not in self._answers}
        try:
            each = [{"inputs": tensors} for tensors in inputs.values()]
            replies = self._ensure_worker().call_each("eager.run", each, until) if each else []
        except WorkerLost:
            return None
        fresh = {
            probe: self._remember(Answer(self, probe, inputs[probe], reply))
            for probe, reply in zip(inputs, replies, strict=True)
        }
        return [fresh.get(probe) or self._answers[probe] for probe in probes]

    def _inputs(self, probe: Probe) -> dict[str, Tensor]:
        inputs = make_inputs(self._subject.case.signature, probe)
        if self.facts["has_hook"]:
            inputs = self.call(
                "eager.apply_hook", probe.sizes, inputs=inputs, sizes=probe.sizes, seed=probe.seed
            )
        return inputs

    def _remember(self, answer: Answer) -> Answer:
        """Cells go over the same probes in the same order, so keep the first ones rather than the latest."""
        size = answer.bytes + 4 * total_bytes(answer.outputs.values()) + 2000
        if self._bytes + size <= _REMEMBERED_BYTES:
            self._answers[answer.probe], self._bytes = answer, self._bytes + size
        return answer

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

    @functools.cached_property
    def other_paths(self) -> list[Point]:
        """Points at which the module's branches on sizes go another way than at the example."""
        signature, settings = self.signature, self._lab.settings
        axes = [axis for tensor in signature.inputs.values() for axis in tensor.shape]
        dynamic = [axis for axis in axes if axis.names & set(signature.domain.dynamic)]
        # In a worker of its own: tracing must not disturb the reference.
        with contextlib.closing(self._lab.workers.start(self._torch, TORCH_PARENT)) as worker:

            def tests_at(point: Point) -> list[str]:
                inputs = self._inputs(Probe.at(point, settings.seed))
                sizes = {axis.text: axis(point) for axis in dynamic}
                return list(worker.call("watching.branches", inputs=inputs, axes=sizes))

            try:
                worker.call("watching.open", model=self._subject.model(ORIGINAL), threads=settings.threads)
                return other_paths(signature.domain, signature.example, tests_at)
            except (LibraryError, WorkerLost):
                return []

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
