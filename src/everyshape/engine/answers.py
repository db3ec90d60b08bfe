"""The reference's answers for one subject, computed once for all of its cells."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from everyshape.compare import EPSILON, NUDGES, Outputs, largest_movement, nudge
from everyshape.engine.references.base import Reference, ReferenceLost
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.reference import Survey
from everyshape.protocol.tensor import Tensors
from everyshape.results.result import Result
from everyshape.search.cover import Hints, cover
from everyshape.search.probe import Probe, make_inputs, total_bytes
from everyshape.search.trials import Outcome
from everyshape.spec.domain import format_sizes
from everyshape.spec.errors import InputError
from everyshape.spec.signature import Signature

SMALL_BYTES = 1 << 20
_REMEMBERED_BYTES = 128 * 2**20


class Answer:
    """The reference's outputs for one probe, or why it rejected the probe. This is a `compare.Expected`."""

    def __init__(
        self, answers: "Answers", probe: Probe, inputs: Tensors, reply: Tensors | LibraryError
    ) -> None:
        self.probe, self.inputs, self._reference = probe, inputs, answers.reference
        self.coarsest = answers.coarsest
        self.rejection = str(reply) if isinstance(reply, LibraryError) else None
        self.outputs: Outputs = {} if isinstance(reply, LibraryError) else reply
        self.bytes = total_bytes([*inputs.values(), *self.outputs.values()])
        # Graphs at other opsets mostly give the very same bytes, which need no second judging.
        self.judged: dict[bytes, Outcome] = {}
        self._precise: Outputs | None = None
        self._movement: Mapping[str, Any] | None = None

    def has_numbers(self) -> bool:
        """Whether there is anything but NaN to compare. An empty output counts: it has a shape."""
        arrays = [tensor.array for tensor in self.outputs.values() if tensor.array.size]
        return bool(self.outputs) and (not arrays or any((array == array).any() for array in arrays))

    def in_float64(self) -> Outputs:
        if self._precise is None:
            with _lost_at(self.probe):
                self._precise = self._reference.run_precisely(self.inputs) or {}
        return self._precise

    def movement(self) -> Mapping[str, Any]:
        if self._movement is None:
            self._movement = largest_movement(self.outputs, list(self._nudged()))
            # Randomness would pass for ties, so rule it out wherever most of an output moves by far.
            if any(
                2 * np.sum(moved > 1e-3 * np.abs(self.outputs[n].array.astype(float))) > moved.size
                for n, moved in self._movement.items()
            ):
                self.check_repeatable()
        return self._movement

    def check_repeatable(self) -> None:
        """Raises InputError where the reference gives another answer to the same inputs."""
        again = next(self._rerun([self.inputs]), {})
        if any(np.any(moved) for moved in largest_movement(self.outputs, [again]).values()):
            raise InputError(
                f"the model is not deterministic: two eager runs at {format_sizes(self.probe.sizes)} gave "
                "different outputs. Take the randomness or state out of forward, or pass noise in as an input"
            )

    def _nudged(self) -> Iterator[Outputs]:
        rng = np.random.default_rng(self.probe.seed)
        left = NUDGES if any(tensor.is_float for tensor in self.inputs.values()) else 0
        together = NUDGES if self.bytes < SMALL_BYTES else 1
        for _ in range(left // together):
            yield from self._rerun(
                [{n: nudge(t, rng) for n, t in self.inputs.items()} for _ in range(together)]
            )

    def _rerun(self, each: Sequence[Tensors]) -> Iterator[Outputs]:
        with _lost_at(self.probe):
            replies = self._reference.run(each)
        return (reply for reply in replies if not isinstance(reply, LibraryError))


class Answers:
    """An open reference and the answers that it has given.

    Making one opens the reference, and finds an `example` that it accepts, which `signature` then has. It raises
    InputError where the model cannot be built or accepts nothing, and ReferenceLost.
    """

    def __init__(self, reference: Reference, declared: Signature, seed: int) -> None:
        self.reference, self._declared, self.seed = reference, declared, seed
        self._answers: dict[Probe, Answer] = {}
        self._latest: Answer | None = None
        self._bytes = 0
        self.facts = reference.open()
        dtypes = [*self.facts.dtypes, *(tensor.dtype for tensor in declared.inputs.values())]
        self.coarsest = max(EPSILON.get(dtype, 0.0) for dtype in dtypes)
        self.example = self._find_example()
        self.signature = declared.with_example(self.example.probe.sizes)
        self.survey = self._survey()

    def at(self, probe: Probe) -> Answer:
        if probe in self._answers:
            return self._answers[probe]
        if self._latest is None or self._latest.probe != probe:
            with _lost_at(probe):
                inputs = self.inputs(probe)
                (reply,) = self.reference.run([inputs])
            self._latest = self._remember(Answer(self, probe, inputs, reply))
        return self._latest

    def at_each(self, probes: Sequence[Probe], until: float) -> list[Answer] | None:
        """Several answers in one round trip. None where that went wrong, and asking one by one will show why."""
        try:
            inputs = {probe: self.inputs(probe) for probe in probes if probe not in self._answers}
            replies = self.reference.run(list(inputs.values()), until) if inputs else []
        except (WorkerLost, ReferenceLost):
            return None
        fresh = {
            probe: self._remember(Answer(self, probe, inputs[probe], reply))
            for probe, reply in zip(inputs, replies, strict=True)
        }
        return [fresh.get(probe) or self._answers[probe] for probe in probes]

    def at_counterexample(self, result: Result) -> Answer | None:
        if result.counterexample is None:
            return None
        return self.at(Probe.replaying(result.counterexample, result.replay))

    def inputs(self, probe: Probe) -> Tensors:
        with _lost_at(probe):
            return self.reference.complete(make_inputs(self._declared, probe), probe)

    def _remember(self, answer: Answer) -> Answer:
        # Cells go over the same probes in the same order, so keep the first ones rather than the latest.
        size = answer.bytes + 4 * total_bytes(answer.outputs.values()) + 2000
        if self._bytes + size <= _REMEMBERED_BYTES:
            self._answers[answer.probe], self._bytes = answer, self._bytes + size
        return answer

    def _find_example(self) -> Answer:
        declared, given = self._declared, self._declared.given_example

        def others() -> Iterator[dict[str, int]]:
            points = [p for p in cover(declared, 400, self.seed, Hints())[0] if given.items() <= p.items()]
            yield from sorted(points, key=lambda p: (min(p.values(), default=2) < 2, -len(set(p.values()))))

        for sizes in itertools.chain(declared.example_choices(), others()):
            answer = self.at(Probe.at(sizes, self.seed))
            if answer.rejection is None:
                answer.check_repeatable()
                return answer
        reason = self.at(Probe.at(declared.example, self.seed)).rejection
        what = (
            "the example" if len(given) == len(declared.example) and given else "every shape tried, such as"
        )
        raise InputError(
            f"eager rejects {what} {format_sizes(declared.example)}: {reason}. "
            "Check the inputs' dtypes, shapes and values against forward"
        )

    def _survey(self) -> Survey:
        try:
            with _lost_at(self.example.probe):
                return self.reference.survey(self.example.inputs)
        except LibraryError as error:
            raise InputError(
                f"the model is not deterministic: it took the inputs at {format_sizes(self.example.probe.sizes)}, "
                f"and then rejected them: {error}"
            ) from None


@contextlib.contextmanager
def _lost_at(probe: Probe) -> Iterator[None]:
    try:
        yield
    except WorkerLost as loss:
        raise ReferenceLost(loss, probe.sizes) from None
