"""Compare a graph's outputs with the reference's, leaving out what the input spec says does not count."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from everyshape.compare.closeness import Closeness
from everyshape.compare.precision import ReducedPrecision
from everyshape.compare.rule import Comparison, Tolerance, compare
from everyshape.engine.answers import Answer
from everyshape.engine.binding import Binding
from everyshape.engine.graphs.base import Graph
from everyshape.engine.padding import Padding
from everyshape.engine.served_values import Served, served_values
from everyshape.problem import InputSpec
from everyshape.protocol.tensor import PRECISIONS, SHAPE_ONLY, Tensor, is_narrower, narrowest
from everyshape.search.probe import Probe, total_bytes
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
# The usual sizes of a narrow graph's outputs come from this many inputs, and from the second for a costly model.
_DRAWS_FOR_SCALES, _COSTLY_DRAWS_FOR_SCALES = 4, 2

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
    # For a narrow graph: the rule for its narrow outputs, and the values that it is given.
    reduced: ReducedPrecision | None = None
    served: Served | None = None
    # That of its second run. This compares the narrow outputs alone, and has the `words` for a difference.
    second: "Comparator | None" = None
    words: str | None = None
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
        """With the limits of each output's own precision, where that is narrower than the reference's."""
        precisions = narrowed_outputs(graph)
        served = served_values(graph, graph.bind()) if precisions else None
        return dataclasses.replace(
            self, reduced=_rule_for(graph, precisions, served), served=served, second=None
        )

    def with_second_run(self, graph: Graph, precisions: Mapping[str, str], words: str) -> "Comparator":
        """For a graph that is also run with other rounding. `words` have a place for the message of a difference."""
        rule = _rule_for(graph, precisions, self.served)
        return dataclasses.replace(self, second=dataclasses.replace(self, reduced=rule, words=words))

    def tightened(self, passed: Iterable[Outcome]) -> "Comparator | None":
        """A stricter one, where these passes together show what none does alone."""
        last = self.second or self
        reduced = last.reduced and last.reduced.tightened(
            [each.closeness for each in passed if each.closeness]
        )
        if not reduced:
            return None
        stricter = dataclasses.replace(last, reduced=reduced)
        return dataclasses.replace(self, second=stricter) if self.second else stricter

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
            return Outcome(
                "mismatch",
                found.message,
                *details,
                recurrences=found.recurrences,
                may_be_float32s=found.may_be_float32s,
            )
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
        if not self.reduced or len(got) != len(answer.outputs):
            return self._compare_strictly(got, answer, keep, expects_ties), None
        named = dict(zip(answer.outputs, got, strict=True))
        narrow = {name: each for name, each in named.items() if name in self.reduced.precisions}
        if self.words:
            keep |= dict.fromkeys(named.keys() - narrow.keys())
        if self.tolerance or any(tensor.dtype == SHAPE_ONLY for tensor in got):
            got = [_widened(ours, answer.outputs[name]) for name, ours in named.items()]
            return self._compare_strictly(got, answer, keep, expects_ties), None
        strict = self._compare_strictly(got, answer, {**keep, **dict.fromkeys(narrow)}, expects_ties)
        if strict.verdict != "agree":
            return strict, None
        narrow = {name: each for name, each in narrow.items() if keep.get(name, True) is not None}
        found, closeness = self.reduced.compare(narrow, answer, keep, expects_ties)
        return dataclasses.replace(found, ties=found.ties + strict.ties), closeness

    def _compare_strictly(
        self, got: Sequence[Tensor], answer: Answer, keep: Mapping[str, Any], expects_ties: bool
    ) -> Comparison:
        found = compare(got, answer, self.tolerance, keep, expects_ties)
        if self.one_pass_variance and found.aspect == "values":
            again = compare(got, answer.with_one_pass_variance(), self.tolerance, keep, expects_ties)
            if again.verdict == "agree":
                return dataclasses.replace(again, message=ONE_PASS_NOISE)
        return found


class Comparisons:
    """A series of comparisons by one comparator, which spares work. Call it as `Comparator.compare`.

    Ruling out a tie takes many reruns. Where it `may_hurry`, it stops doing so after a few mismatches and no tie, and
    `has_hurried` then says that its mismatches are to be confirmed.
    """

    def __init__(self, comparator: Comparator, may_hurry: bool = True) -> None:
        self.comparator, self._has_hurried = comparator, False
        self.may_hurry, self._mismatches = may_hurry, 0
        self.second: Comparisons | None = (
            Comparisons(comparator.second, may_hurry) if comparator.second else None
        )

    @property
    def has_hurried(self) -> bool:
        return self._has_hurried or bool(self.second and self.second.has_hurried)

    def __call__(self, got: Sequence[Tensor], answer: Answer) -> Outcome:
        comparator = self.comparator
        if comparator.missing:
            return comparator.compare(got, answer)
        # Graphs at other opsets mostly give the very same bytes. Large ones are compared sooner than hashed.
        digest = hashlib.sha256(repr((comparator.one_pass_variance, comparator.lacking)).encode())
        is_hashed = total_bytes(got) < _MOST_HASHED and not comparator.reduced
        for tensor in got if is_hashed else ():
            digest.update(f"{tensor.dtype}{tensor.array.shape}".encode())
            digest.update(tensor.array.tobytes())
        key = digest.digest()
        hurries = self.may_hurry and self._mismatches >= (1 if answer.is_costly else _MISMATCHES_BEFORE_HASTE)
        outcome = answer.judged.get(key) or comparator.compare(got, answer, expects_ties=not hurries)
        self._mismatches += outcome.failed
        if outcome.ties or outcome.kind == "untried":
            self.may_hurry = False
        if hurries and outcome.failed:
            self._has_hurried = True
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


def narrow_kinds(graph: Graph) -> dict[str, frozenset[str]]:
    """For each of the model's outputs, the kinds of number below float32 on the graph's way to it."""
    artifact, ours = graph.described, graph.bind().outputs or list(graph.example.outputs)
    if len(ours) != len(artifact.outputs):
        return dict.fromkeys(graph.example.outputs, frozenset[str]().union(*artifact.narrow.values()))
    return {
        name: artifact.narrow[theirs] for theirs, name in zip(artifact.outputs, ours, strict=True) if name
    }


def narrowed_outputs(graph: Graph) -> dict[str, str]:
    """The precision of each output that has less than the reference. An exporter is held to the model's own.

    Only a later step, or a user's file, may have a narrower one.
    """
    source, precision, answers = graph.before_tools, graph.described.precision, graph.answers
    is_the_exporters = (
        source.is_repeatable and not source.stands_in and precision == source.described.precision
    )
    if is_the_exporters or precision == PRECISIONS[-1]:
        return {}
    measure = answers.reference.measure(answers.example.inputs)
    if measure is None:
        return {}
    # An optimiser may quantise at other places, so a quantised graph does not even equal itself.
    widest = measure.precision if graph.cell.problem.has_torch_model else PRECISIONS[-1]
    own = {name: narrowest(kinds) for name, kinds in narrow_kinds(graph).items()}
    return {name: kind for name, kind in own.items() if is_narrower(kind, widest)}


def _rule_for(graph: Graph, precisions: Mapping[str, str], served: Served | None) -> ReducedPrecision | None:
    if not precisions:
        return None
    answers, values = graph.answers, served.values if served else ()
    draws = range(_COSTLY_DRAWS_FOR_SCALES if answers.is_costly else _DRAWS_FOR_SCALES)
    samples = (
        answers.at(Probe(graph.example.probe.shape, answers.seed + n, values=values)).outputs for n in draws
    )
    return ReducedPrecision.of(precisions, [*filter(None, samples)] or [graph.example.outputs])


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
