"""The reference's answers for one problem, computed once for all of its cells."""

import contextlib
import copy
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from everyshape.compare.rows import Outputs
from everyshape.compare.usual import UsualNoise
from everyshape.engine.dry_runs import DryRuns
from everyshape.engine.references.base import Reference, ReferenceLost
from everyshape.engine.tables import with_table_ranges
from everyshape.problem import InputSpec
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.reference import (
    MARGIN,
    PERTURBATIONS,
    PLAIN_PERTURBATIONS,
    CoarseRounding,
    DataReport,
    Perturbation,
    ReferenceOutputs,
    Rerun,
    Survey,
)
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.results.result import EAGER, Result
from everyshape.search.cost import WorkEstimate
from everyshape.search.cover import Hints, cover
from everyshape.search.probe import Probe, as_dtype, make_inputs, total_bytes
from everyshape.search.recipes import makes_equal_values
from everyshape.search.trials import Outcome
from everyshape.spec.domain import format_sizes
from everyshape.spec.errors import InputError

# Of weights and tensors. Below the first a round trip costs as much as a run. Above the second a model is slow
# enough to be spared optional runs, and above the third a second copy of it is worth avoiding.
SMALL_BYTES, _COSTLY_BYTES, _HUGE_BYTES = 2**20, 16 * 2**20, 2**30
# A model whose example takes more multiplications is as slow, whatever its weights.
_COSTLY_WORK = 1e9
# A rerun takes about a second from this many multiplications on, or from this many bytes of inputs and outputs.
_SLOW_WORK, _SLOW_BYTES = 1.5e10, 16 * 2**20
# The usual noise comes from as many reruns as this much work allows, and from no fewer than the second.
_WORK_FOR_USUAL_NOISE, _FEWEST_RERUNS = 1e10, 3
# The same for the reruns of one comparison.
_WORK_FOR_TIES, _FEWEST_FOR_TIES = 5e11, 3
# What the host may spend on answers that other cells will ask for again, and on those of a lone search.
_REMEMBERED_BYTES, _REMEMBERED_FOR_ONE_SEARCH = 128 * 2**20, 8 * 2**20


class Answer:
    """The reference's outputs for one probe, or why it rejected the probe. This is a `compare.rule.Expected`."""

    def __init__(
        self,
        answers: "Answers",
        probe: Probe,
        inputs: Tensors,
        reply: ReferenceOutputs | LibraryError,
        is_lost: bool = False,
    ) -> None:
        self.probe, self.inputs, self._answers = probe, inputs, answers
        self.name = answers.reference.name
        self.rejection = str(reply) if isinstance(reply, LibraryError) else None
        # The outcome of a probe that has no answer. Where the machine may be the cause, it was not rejected.
        self.refusal: Outcome | None = None
        if self.rejection is not None:
            self.refusal = Outcome("untried" if is_lost else "rejected", self.rejection)
        self.outputs: Outputs = {} if isinstance(reply, LibraryError) else reply.outputs
        self.lost_state = () if isinstance(reply, LibraryError) else reply.lost_state
        self.changed_the_model = not isinstance(reply, LibraryError) and reply.changed_it
        self.draws = 0 if isinstance(reply, LibraryError) else reply.draws
        self.bytes = total_bytes([*inputs.values(), *self.outputs.values()])
        # Graphs at other opsets mostly give the very same bytes, which need no second judging.
        self.judged: dict[bytes, Outcome] = {}
        self._is_repeatable = self.one_pass_variance = False
        self.coarse: CoarseRounding | None = None
        # Set where many graphs will be held to this answer: the reruns with each coarse rounding so far.
        self.coarse_reruns: dict[CoarseRounding, list[Rerun]] | None = None
        work = answers.estimate.at(probe.sizes)
        self.affordable_reruns = max(_FEWEST_FOR_TIES, int(_WORK_FOR_TIES / max(work, 1)))
        self.is_slow = work > _SLOW_WORK or self.bytes > _SLOW_BYTES
        self.is_costly = self.is_slow or answers.is_costly

    def with_one_pass_variance(self) -> "Answer":
        """The same answer, whose reruns round as an older layer norm does."""
        other = copy.copy(self)
        other.one_pass_variance = True
        return other

    def rounded_as(self, coarse: CoarseRounding) -> "Answer":
        other = copy.copy(self)
        other.coarse = coarse
        return other

    def has_numbers(self) -> bool:
        """Whether there is anything but NaN to compare. An empty output counts: it has a shape."""
        arrays = [tensor.array for tensor in self.outputs.values() if tensor.array.size]
        return bool(self.outputs) and (not arrays or any(map(_has_a_number, arrays)))

    def reruns(
        self, preferred: Sequence[Tensor], perturbations: Sequence[Perturbation] = PERTURBATIONS
    ) -> Iterator[Rerun]:
        # Several at a time where a round trip costs as much as a run.
        is_small = self.bytes + self._answers.facts.weight_bytes < SMALL_BYTES and not self.coarse
        if self.coarse:
            perturbations = [Perturbation(each.seed, coarse=self.coarse) for each in perturbations]
        if makes_equal_values(self.probe.values):
            perturbations = [each._replace(has_equal_values=True) for each in perturbations]
        is_kept = self.coarse_reruns is not None and self.coarse is not None
        kept = (
            self.coarse_reruns.setdefault(self.coarse, [])
            if self.coarse and self.coarse_reruns is not None
            else []
        )
        yield from list(kept)
        done, count = len(kept), 2 if is_small else 1
        while done < len(perturbations):
            if time.monotonic() > self._answers.reruns_until:
                raise TimeoutError
            with _lost_at(self.probe):
                reruns = self._answers.reference.rerun(
                    self._inputs_of_a_rerun(done),
                    perturbations[done : done + count],
                    preferred,
                    self.one_pass_variance,
                )
            if not reruns:
                return
            self._answers.rerun_count += len(reruns)
            kept += reruns if is_kept else []
            yield from reruns
            done += count
            count = min(done, 16) if is_small else 1

    def _inputs_of_a_rerun(self, seed: int) -> Tensors:
        """A narrow graph rounds its inputs too. Whole numbers, as in a mask, mostly stay as they are."""
        if self.coarse is None:
            return self.inputs
        rng, (share, is_quantised), moved = np.random.default_rng(seed), self.coarse, {}
        for name, tensor in ((name, tensor) for name, tensor in self.inputs.items() if tensor.is_float):
            values = tensor.array
            is_exact = ~np.isfinite(values) | ((values == np.round(values)) & (np.abs(values) < 1 / share))
            scale = np.abs(values).max(initial=0, where=np.isfinite(values)) if is_quantised else values
            noise = np.where(is_exact, 0, scale * share) * (2 * rng.random(values.shape, np.float32) - 1)
            moved[name] = Tensor(tensor.dtype, as_dtype(np.asarray(values + noise), tensor.dtype))
        return {**self.inputs, **moved}

    def usual_noise(self, name: str) -> UsualNoise | None:
        answers, usual = self._answers, self._answers.usual_noise().get(name)
        if usual is None or not self.is_costly:
            return usual
        margin = MARGIN if self.is_slow else 1
        return usual.widened(answers.explained.get(name, 0.0) * margin, grows=self.is_slow)

    def note_rounding(self, name: str, got: Tensor, places: Any) -> None:
        answers = self._answers
        # Special values can make a model far noisier than it is.
        if (
            answers.is_costly
            and got.is_float
            and not self.probe.values
            and (usual := answers.usual_noise().get(name))
        ):
            errors = usual.largest_errors(got, self.outputs[name], places)
            answers.explained[name] = np.maximum(answers.explained.get(name, 0.0), errors)

    def is_sized_by_data(self) -> bool:
        return self._answers.is_sized_by_data

    def check_repeatable(self) -> None:
        """Raises InputError where the reference gives another answer to the same inputs."""
        if self._is_repeatable or (self._answers.reference.repeats_if_once and self._answers.has_repeated):
            return
        with _lost_at(self.probe):
            (reply,) = self._answers.reference.run([self.inputs])
        again = {} if isinstance(reply, LibraryError) else reply.outputs
        self._is_repeatable = again.keys() == self.outputs.keys() and all(
            np.array_equal(again[name].array, tensor.array, equal_nan=tensor.is_float)
            for name, tensor in self.outputs.items()
            if not self._answers.spec.is_ignored(name)
        )
        self._answers.has_repeated = self._is_repeatable
        if not self._is_repeatable:
            kind = "eager " if self.name == EAGER else ""
            raise InputError(
                f"the model is not deterministic: two {kind}runs at {format_sizes(self.probe.sizes)} gave "
                "different outputs. Take the randomness or state out of forward, or pass noise in as an input"
            )


# Waits for some answers. It gives None where that went wrong, and asking one by one will show why.
Awaited = Callable[[], list[Answer] | None]


class Answers:
    """An open reference and the answers that it has given.

    Making one opens the reference, and finds an `example` that it accepts, which `signature` then has. It raises
    InputError where the model cannot be built or accepts nothing, and ReferenceLost.
    """

    def __init__(self, reference: Reference, spec: InputSpec, seed: int) -> None:
        self.reference, self.spec, self._declared, self.seed = reference, spec, spec.signature, seed
        self._answers: dict[Probe, Answer] = {}
        self._latest: Answer | None = None
        self._given: dict[Probe, Answer] = {}
        self._bytes = 0
        self.answer_count = self.rerun_count = 0
        # Whether a second search may ask for the same answers. If not, few are worth keeping.
        self.are_reused, self.has_repeated = True, False
        self._usual_noise: dict[str, UsualNoise | None] | None = None
        # For each output of a costly model, the largest errors that reruns have explained.
        self.explained: dict[str, Any] = {}
        self.estimate = WorkEstimate(spec.signature, spec.known_work)
        self._earlier_call: Tensors | None = None
        # After this time, a comparison that asks for a rerun raises TimeoutError.
        self.reruns_until = math.inf
        self.facts = reference.open()
        self.is_costly = self.facts.weight_bytes > _COSTLY_BYTES or spec.example_work > _COSTLY_WORK
        # Whether a second copy of the weights is worth avoiding, at the price of building the model again.
        self.is_huge = self.facts.weight_bytes >= _HUGE_BYTES
        if self.facts.follows_operators:
            self._declared = with_table_ranges(self._declared, seed, self.follow)
        self.example = self._find_example()
        self.signature = self._declared.with_example(self.example.probe.sizes)
        # A graph that is its own reference has no second side to make dry runs of.
        runner = None if reference.checked_graph else reference.dry_runner(self.example.inputs)
        self.dry_runs = runner and DryRuns(runner, self.signature, seed)
        self.survey = self._survey()
        self.followed = self.follow(self.example.probe)
        self.is_sized_by_data = bool(self.followed and self.followed.sized_by_data)
        self._look_for_state()

    def at(self, probe: Probe) -> Answer:
        if known := self._given.get(probe) or self._answers.get(probe):
            return known
        if self._latest is None or self._latest.probe != probe:
            inputs: Tensors = {}
            reply: ReferenceOutputs | LibraryError
            is_lost = False
            try:
                with _lost_at(probe):
                    inputs = self.inputs(probe)
                    (reply,) = self.reference.run([inputs], after=self._earlier_call)
            except (ReferenceLost, InputError) as trouble:
                if not probe.values:
                    raise
                # These values were our idea, so what they do to the model or its hook puts them outside its domain.
                reply, is_lost = LibraryError(str(trouble)), getattr(trouble, "transient", False)
            self._latest = self._remember(Answer(self, probe, inputs, reply, is_lost))
        return self._latest

    def given(self, probe: Probe, inputs: Tensors) -> Answer:
        """The answer for inputs that were not drawn. Until the next such, it is the one at this probe."""
        with _lost_at(probe):
            (reply,) = self.reference.run([inputs])
        self._latest = Answer(self, probe, inputs, reply)
        self._given = {probe: self._latest}
        return self._latest

    def follow(self, probe: Probe) -> DataReport | None:
        """What the model does with a probe's values. None where it rejects them, or that cannot be seen."""
        with contextlib.suppress(WorkerLost, ReferenceLost, InputError):
            return self.reference.follow(self.inputs(probe))
        return None

    def usual_noise(self) -> Mapping[str, UsualNoise | None]:
        """Each output's noise at the example. It is measured there alone, so that no order of probes changes it."""
        if self._usual_noise is None:
            affordable = int(_WORK_FOR_USUAL_NOISE / max(self.spec.example_work, 1))
            perturbations = PLAIN_PERTURBATIONS[: max(_FEWEST_RERUNS, affordable)]
            made = list(self.example.reruns((), perturbations))
            reruns, can_jump = [rerun.outputs for rerun in made], any(rerun.can_jump for rerun in made)
            self._usual_noise = {
                name: UsualNoise.measure(
                    tensor, [each[name] for each in reruns if name in each], self.is_costly, can_jump
                )
                for name, tensor in self.example.outputs.items()
            }
        return self._usual_noise

    def start_each(self, probes: Sequence[Probe], until: float) -> Awaited:
        """Ask for several answers in one round trip."""
        try:
            inputs = {probe: self.inputs(probe) for probe in probes if probe not in self._answers}
            asked = list(inputs.values())
            wait = self.reference.start_run(asked, until, self._earlier_call) if asked else list
        except (WorkerLost, ReferenceLost, InputError):
            return lambda: None

        def answers() -> list[Answer] | None:
            try:
                replies = wait()
            except (WorkerLost, ReferenceLost, InputError):
                return None
            fresh = {
                probe: self._remember(Answer(self, probe, inputs[probe], reply))
                for probe, reply in zip(inputs, replies, strict=True)
            }
            return [fresh.get(probe) or self._answers[probe] for probe in probes]

        return answers

    def at_counterexample(self, result: Result) -> Answer | None:
        if result.counterexample is None:
            return None
        return self.at(Probe.replaying(result.counterexample, result.replay))

    def inputs(self, probe: Probe) -> Tensors:
        with _lost_at(probe):
            return self.reference.complete(make_inputs(self._declared, probe, self.spec.samples), probe)

    def forget(self) -> None:
        """Answers and this point at each other, so their arrays would else wait for a rare full collection."""
        self._answers, self._given, self._latest, self._bytes = {}, {}, None, 0

    def _remember(self, answer: Answer) -> Answer:
        self.answer_count += 1
        # Cells go over the same probes in the same order, so keep the first ones rather than the latest.
        size = answer.bytes + 4 * total_bytes(answer.outputs.values()) + 2000
        if self._bytes + size <= (_REMEMBERED_BYTES if self.are_reused else _REMEMBERED_FOR_ONE_SEARCH):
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
            f"{self.reference.name} rejects {what} {format_sizes(declared.example)}: {reason}. "
            "Check the inputs' dtypes, shapes and values against forward"
        )

    def _look_for_state(self) -> None:
        """Have every answer checked after the example too, where that call is seen to change others."""
        if self.example.lost_state or (self.example.is_costly and not self.example.changed_the_model):
            return
        domain = self.signature.domain
        points = [domain.nearest(domain.lowest), None if self.example.is_slow else self.signature.example]
        others = [Probe.at(point, self.seed + 1) for point in points if point]
        with contextlib.suppress(WorkerLost, ReferenceLost):
            replies = self.reference.run([self.inputs(probe) for probe in others], after=self.example.inputs)
            if any(not isinstance(reply, LibraryError) and reply.lost_state for reply in replies):
                self._earlier_call = self.example.inputs

    def _survey(self) -> Survey:
        try:
            with _lost_at(self.example.probe):
                return self.reference.survey(self.example.inputs)
        except LibraryError as error:
            raise InputError(
                f"the model is not deterministic: it took the inputs at {format_sizes(self.example.probe.sizes)}, "
                f"and then rejected them: {error}"
            ) from None


def _has_a_number(array: Any) -> bool:
    return bool(not np.isnan(array.flat[0]) or (array == array).any())


@contextlib.contextmanager
def _lost_at(probe: Probe) -> Iterator[None]:
    try:
        yield
    except WorkerLost as loss:
        raise ReferenceLost(loss, probe.sizes) from None
