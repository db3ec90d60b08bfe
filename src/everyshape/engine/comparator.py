"""Compare a graph's outputs with the reference's, leaving out what the input spec says does not count."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from everyshape.compare.precision import Closeness, ReducedPrecision
from everyshape.compare.rule import Comparison, Tolerance, compare
from everyshape.engine.answers import Answer, Answers
from everyshape.engine.binding import Binding
from everyshape.engine.graphs.base import Graph
from everyshape.engine.padding import Padding
from everyshape.problem import InputSpec
from everyshape.protocol.tensor import PRECISIONS, SHAPE_ONLY, Tensor
from everyshape.search.probe import total_bytes
from everyshape.search.trials import Outcome
from everyshape.spec.errors import InputError
from everyshape.stacks.catalog import at_least
from everyshape.wording import some_of

LOST_STATE = "state"
ONE_PASS_NOISE = (
    "this runtime's layer norm takes its variance in one pass, and so is far less exact than eager's where an input's "
    "mean is large beside its spread. That was allowed for"
)
# After this many mismatches and no tie, the model is taken to have no ties, until that is confirmed.
# For a costly model, one is enough.
_MISMATCHES_BEFORE_HASTE = 3
# Most outputs differ within their first few elements, which spares a pass over the rest.
_GLANCE = 16
_MOST_HASHED = 4 * 2**20

# For each output that does not vary within itself: its one finite value, or None where it has none.
Constants = Mapping[str, float | None]


@dataclass(frozen=True)
class Comparator:
    """Says of one set of outputs that it agrees, that it differs, or why it cannot be judged."""

    spec: InputSpec
    padding: Padding
    tolerance: Tolerance | None = None
    # The model's outputs that the graph does not have, and why that makes every answer wrong, where it does.
    lacking: Sequence[str] = ()
    missing: str | None = None
    reduced: ReducedPrecision | None = None
    # Whether the runtime's layer norm is of that kind. A pass that needed it has ONE_PASS_NOISE as its message.
    one_pass_variance: bool = False

    @classmethod
    def of(cls, graph: Graph) -> "Comparator":
        """For a graph whose names are not bound yet. Raises InputError where no output is left to compare."""
        workspace, runtime, answers = graph.workspace, graph.cell.runtime, graph.answers
        rtol, atol = workspace.options.rtol, workspace.options.atol
        version = workspace.interpreters.hosting(runtime).version(*runtime.package)
        comparator = cls(
            answers.spec,
            Padding(answers),
            None if rtol is None and atol is None else Tolerance(rtol or 0.0, atol or 0.0),
            one_pass_variance=not at_least(version or "latest", runtime.one_pass_variance_before),
        )
        has_outputs = answers.example.outputs or graph.cell.problem.has_torch_model
        if has_outputs and not comparator.compared(answers.example):
            raise InputError("the model gives no tensor to compare: return one, or ignore fewer outputs")
        return comparator

    def bound_to(self, graph: Graph, binding: Binding) -> "Comparator":
        lacking = binding.lacking(list(graph.example.outputs))
        missing = _why_missing(self.spec, lacking, graph.unbound_outputs(binding))
        return dataclasses.replace(self, lacking=lacking, missing=missing).at_precision_of(graph)

    def at_precision_of(self, graph: Graph) -> "Comparator":
        """With the limits of a graph's own precision, where that is narrower than the reference's."""
        example, precision = graph.answers.example, _narrowed_precision(graph, graph.answers)
        reduced = precision and ReducedPrecision.of(precision, example.outputs, example.name)
        return dataclasses.replace(self, reduced=reduced or None)

    def tightened(self, passed: Iterable[Outcome]) -> "Comparator | None":
        """A stricter one, where the error of some of these passes jumps far above that of the others."""
        reduced = self.reduced and self.reduced.tightened(each.closeness for each in passed if each.closeness)
        return dataclasses.replace(self, reduced=reduced) if reduced else None

    def compare(self, got: Sequence[Tensor], answer: Answer, expects_ties: bool = True) -> Outcome:
        """Without `expects_ties`, a gross error is not given the many reruns that it takes to rule out a tie."""
        has_values = all(tensor.dtype != SHAPE_ONLY for tensor in got)
        if self.missing:
            return Outcome("mismatch", self.missing, aspect="count")
        if answer.lost_state and has_values:
            names = some_of(answer.lost_state)
            message = (
                f"the model keeps state in {names}, which changes its next answer; the graph starts afresh"
            )
            return Outcome("mismatch", message, aspect=LOST_STATE)
        if not answer.outputs:
            return Outcome(
                "error", f"{answer.name} raises an error here, though the graph runs when optimised"
            )
        counted = self.compared(answer)
        if len(got) == len(counted) < len(answer.outputs):
            # A user's own export may lack the very outputs that are ignored.
            got = list({**answer.outputs, **dict(zip(counted, got, strict=True))}.values())
        found, closeness = self._compare_values(got, answer, expects_ties)
        if found.verdict == "differ":
            details = found.output, found.error, found.allowed, found.aspect, found.slight
            return Outcome("mismatch", found.message, *details)
        if not answer.has_numbers():
            return Outcome("untried", f"{answer.name} gives only NaN")
        # Shapes alone are informative enough where nothing else is claimed.
        constants = constant_outputs({name: answer.outputs[name] for name in counted}) if has_values else {}
        return Outcome(
            "pass" if found.verdict == "agree" else "untried",
            found.message,
            ties=found.ties,
            constants=tuple(constants.items()),
            closeness=closeness,
        )

    def compared(self, answer: Answer) -> list[str]:
        """The outputs that are compared at all."""
        return [
            name for name in answer.outputs if name not in self.lacking and not self.spec.is_ignored(name)
        ]

    def positions_kept(self, answer: Answer) -> dict[str, Any]:
        """For each output that is not compared whole: a mask, or None where it is left out."""
        keep: dict[str, Any] = {}
        # NaN from finite values that the search made special, as in 0/0, means that the model has no answer there.
        special = answer.probe.values and all(
            np.isfinite(tensor.array).all() for tensor in answer.inputs.values()
        )
        compared = self.compared(answer)
        for name, tensor in answer.outputs.items():
            if name in self.padding.axes and (unpadded := self.padding.kept(name, answer)) is not True:
                keep[name] = unpadded
            if special and tensor.is_float and (undefined := np.isnan(tensor.array)).any():
                keep[name] = keep.get(name, True) & ~undefined
            if name not in compared:
                keep[name] = None
        return keep

    def _compare_values(
        self, got: Sequence[Tensor], answer: Answer, expects_ties: bool
    ) -> tuple[Comparison, Closeness | None]:
        keep = self.positions_kept(answer)
        if self.reduced and self.tolerance is None:
            return self.reduced.compare(got, answer.outputs, keep, answer.nudged, answer.is_sized_by_data())
        if self.reduced and len(got) == len(answer.outputs):
            got = [_widened(ours, theirs) for ours, theirs in zip(got, answer.outputs.values(), strict=True)]
        found = compare(got, answer, self.tolerance, keep, expects_ties)
        if self.one_pass_variance and found.aspect == "values":
            again = compare(got, answer.with_one_pass_variance(), self.tolerance, keep, expects_ties)
            if again.verdict == "agree":
                return dataclasses.replace(again, message=ONE_PASS_NOISE), None
        return found, None


class Comparisons:
    """A series of comparisons by one comparator, which spares work. Call it as `Comparator.compare`.

    Ruling out a tie takes many reruns. Where it `may_hurry`, it stops doing so after a few mismatches and no tie, and
    `has_hurried` then says that its mismatches are to be confirmed.
    """

    def __init__(self, comparator: Comparator, may_hurry: bool = True) -> None:
        self.comparator, self.has_hurried = comparator, False
        self._may_hurry, self._mismatches = may_hurry, 0

    def __call__(self, got: Sequence[Tensor], answer: Answer) -> Outcome:
        comparator = self.comparator
        if comparator.reduced or comparator.missing:
            return comparator.compare(got, answer)
        # Graphs at other opsets mostly give the very same bytes. Large ones are compared sooner than hashed.
        digest = hashlib.sha256(repr((comparator.one_pass_variance, comparator.lacking)).encode())
        is_hashed = total_bytes(got) < _MOST_HASHED
        for tensor in got if is_hashed else ():
            digest.update(f"{tensor.dtype}{tensor.array.shape}".encode())
            digest.update(tensor.array.tobytes())
        key = digest.digest()
        hurries = self._may_hurry and self._mismatches >= (
            1 if answer.is_costly else _MISMATCHES_BEFORE_HASTE
        )
        outcome = answer.judged.get(key) or comparator.compare(got, answer, expects_ties=not hurries)
        self._mismatches += outcome.failed
        if outcome.ties or outcome.kind == "untried":
            self._may_hurry = False
        if hurries and outcome.failed:
            self.has_hurried = True
        elif is_hashed:
            answer.judged[key] = outcome
        return outcome


def constant_outputs(outputs: Mapping[str, Tensor]) -> Constants:
    """Agreement on an output that is empty, not finite or always the same shows nothing."""
    constants: dict[str, float | None] = {}
    for name, tensor in outputs.items():
        flat = tensor.array.reshape(-1)
        for part in (flat[:_GLANCE], flat[:: flat.size // _GLANCE + 1], flat):
            finite = part[np.isfinite(part)]
            if finite.size and (finite != finite[0]).any():
                break
        else:
            constants[name] = float(finite[0]) if finite.size else None
    return constants


def _widened(got: Tensor, expected: Tensor) -> Tensor:
    is_cast = got.is_float and expected.is_float
    return Tensor(expected.dtype, got.array.astype(expected.array.dtype)) if is_cast else got


def _narrowed_precision(graph: Graph, answers: Answers) -> str | None:
    """An exporter is held to the model's own precision.

    Only a later step, or a user's file, may have a narrower one.
    """
    source, precision = graph.before_tools, graph.described.precision
    is_the_exporters = (
        source.is_repeatable and not source.stands_in and precision == source.described.precision
    )
    if is_the_exporters or precision == PRECISIONS[-1]:
        return None
    measure = answers.reference.measure(answers.example.inputs)
    if measure is None:
        return None
    is_narrower = PRECISIONS.index(precision) < PRECISIONS.index(measure.precision)
    # An optimiser may quantise at other places, so a quantised graph does not even equal itself.
    return precision if is_narrower or not graph.cell.problem.has_torch_model else None


def _why_missing(spec: InputSpec, lacking: Sequence[str], unbound: Sequence[str]) -> str | None:
    """A published file may leave outputs out. One that is held to declared inputs, or has unknown outputs, may not."""
    counted = ", ".join(repr(name) for name in lacking if not spec.is_ignored(name))
    if not counted or (spec.is_inferred and not unbound):
        return None
    if unbound:
        return (
            f"the graph lacks output {counted}, and its {', '.join(unbound)} matches none of the model's: "
            "say what it is with --map, or leave that out with --ignore"
        )
    return f"the graph lacks output {counted}: leave that out with --ignore"
