"""The comparison rule, applied with what a case leaves out of it."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from everyshape.compare.precision import ReducedPrecision
from everyshape.compare.rule import Tolerance, compare
from everyshape.engine.answers import Answer, Answers
from everyshape.engine.graphs.base import Graph
from everyshape.engine.informative import constant_outputs
from everyshape.engine.padding import Padding
from everyshape.protocol.tensor import PRECISIONS, SHAPE_ONLY, Tensor
from everyshape.search.trials import Kind, Outcome
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError
from everyshape.spec.trees import is_within

LOST_STATE = "state"
ONE_PASS_NOISE = (
    "this runtime's layer norm takes its variance in one pass, and so is far less exact than eager's where an input's "
    "mean is large beside its spread. That was allowed for"
)
_MOST_NAMED = 3
_SURE_MISMATCHES = 3


class Judge:
    """The comparison of one case's outputs. Call it with a graph's outputs and the answer, and it gives the outcome.

    Ruling out a tie takes many reruns. Where `may_hurry`, it stops doing so once it has found a few mismatches and
    no tie, and sets `has_hurried`.
    """

    def __init__(self, case: Case, answers: Answers, rtol: float | None, atol: float | None) -> None:
        self._case = case
        self.may_hurry, self.has_hurried = True, False
        self._mismatches, self._has_ties = 0, False
        self.tolerance = None if rtol is None and atol is None else Tolerance(rtol or 0.0, atol or 0.0)
        self.padding = Padding(case, answers)
        # The outputs that the graph does not have.
        self.lacking: Sequence[str] = ()
        # Why that makes every answer wrong, where it does.
        self.missing: str | None = None
        self.reduced: ReducedPrecision | None = None
        # Whether the runtime's layer norm is of that kind. A pass that needed it has ONE_PASS_NOISE as its message.
        self.one_pass_variance = False
        keep, names = self.positions_kept(answers.example), answers.example.outputs
        if (names or answers.reference.has_torch_model) and all(
            keep.get(name, True) is None for name in names
        ):
            raise InputError("the model gives no tensor to compare: return one, or ignore fewer outputs")

    def allow_for(self, graph: Graph) -> None:
        """Judge at a graph's own precision, where that is narrower than the reference's. An exporter has no excuse."""
        answers, source = graph.answers, graph.before_tools
        assert graph.info is not None
        assert source.info is not None
        precision = graph.info.precision
        if source.is_repeatable and not source.stands_in and precision == source.info.precision:
            return
        if precision != PRECISIONS[-1] and (measure := answers.reference.measure(answers.example.inputs)):
            is_narrower = PRECISIONS.index(precision) < PRECISIONS.index(measure.precision)
            # An optimiser may quantise at other places, so a quantised graph does not even equal itself.
            if is_narrower or not answers.reference.has_torch_model:
                self.reduced = ReducedPrecision(precision, answers.example.outputs, answers.example.name)

    def __call__(self, got: Sequence[Tensor], answer: Answer) -> Outcome:
        if self.missing:
            return Outcome("mismatch", self.missing, aspect="count")
        if self.reduced:
            return self._judge(got, answer, expects_ties=True)
        digest = hashlib.sha256(bytes(self.one_pass_variance))
        for tensor in got:
            digest.update(f"{tensor.dtype}{tensor.array.shape}".encode())
            digest.update(tensor.array.tobytes())
        key = digest.digest()
        hurries = self.may_hurry and self._mismatches >= _SURE_MISMATCHES and not self._has_ties
        outcome = answer.judged.get(key) or self._judge(got, answer, expects_ties=not hurries)
        self._mismatches += outcome.failed
        self._has_ties |= outcome.ties > 0 or outcome.kind == "untried"
        if hurries and outcome.failed:
            self.has_hurried = True
        else:
            answer.judged[key] = outcome
        return outcome

    def _judge(self, got: Sequence[Tensor], answer: Answer, expects_ties: bool) -> Outcome:
        if answer.lost_state and not any(tensor.dtype == SHAPE_ONLY for tensor in got):
            names = ", ".join(answer.lost_state[:_MOST_NAMED]) + " and more" * (
                len(answer.lost_state) > _MOST_NAMED
            )
            message = (
                f"the model keeps state in {names}, which changes its next answer; the graph starts afresh"
            )
            return Outcome("mismatch", message, aspect=LOST_STATE)
        if not answer.outputs:
            return Outcome(
                "error", f"{answer.name} raises an error here, though the graph runs when optimised"
            )
        keep = self.positions_kept(answer)
        counted = [name for name in answer.outputs if keep.get(name, True) is not None]
        if len(got) == len(counted) < len(answer.outputs):
            # A user's own export may lack the very outputs that are ignored.
            got = list({**answer.outputs, **dict(zip(counted, got, strict=True))}.values())
        closeness = None
        if self.reduced and self.tolerance is None:
            found, closeness = self.reduced.compare(
                got, answer.outputs, keep, answer.nudged, answer.is_sized_by_data()
            )
        else:
            if self.reduced and len(got) == len(answer.outputs):
                pairs = zip(got, answer.outputs.values(), strict=True)
                got = [
                    Tensor(b.dtype, a.array.astype(b.array.dtype)) if a.is_float and b.is_float else a
                    for a, b in pairs
                ]
            found = compare(got, answer, self.tolerance, keep, expects_ties)
            if self.one_pass_variance and found.aspect == "values":
                again = compare(got, answer.with_one_pass_variance(), self.tolerance, keep, expects_ties)
                found = (
                    dataclasses.replace(again, message=ONE_PASS_NOISE) if again.verdict == "agree" else found
                )
        if found.verdict == "differ":
            return Outcome(
                "mismatch",
                found.message,
                found.output,
                found.error,
                found.allowed,
                found.aspect,
                found.slight,
            )
        if not answer.has_numbers():
            return Outcome("untried", f"{answer.name} gives only NaN")
        compared = {name: answer.outputs[name] for name in counted}
        # Shapes alone are informative enough where nothing else is claimed.
        constants = {} if any(tensor.dtype == SHAPE_ONLY for tensor in got) else constant_outputs(compared)
        kind: Kind = "pass" if found.verdict == "agree" else "untried"
        return Outcome(
            kind, found.message, ties=found.ties, constants=tuple(constants.items()), closeness=closeness
        )

    def positions_kept(self, answer: Answer) -> dict[str, Any]:
        """For each output that is not compared whole: a mask, or None where it is left out."""
        keep: dict[str, Any] = {}
        # NaN from finite values that the search made special, as in 0/0, means that the model has no answer there.
        special = answer.probe.values and all(
            np.isfinite(tensor.array).all() for tensor in answer.inputs.values()
        )
        for name, tensor in answer.outputs.items():
            if name in self.padding.axes and (unpadded := self.padding.kept(name, answer)) is not True:
                keep[name] = unpadded
            if special and tensor.is_float and (undefined := np.isnan(tensor.array)).any():
                keep[name] = keep.get(name, True) & ~undefined
            if name in self.lacking or any(is_within(name, ignored) for ignored in self._case.ignore):
                keep[name] = None
        return keep
