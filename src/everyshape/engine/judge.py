"""The comparison rule, applied with what a case leaves out of it."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from everyshape.compare.rule import Tolerance, compare
from everyshape.engine.answers import Answer
from everyshape.engine.informative import constant_outputs
from everyshape.protocol.tensor import SHAPE_ONLY, Tensor
from everyshape.search.trials import Kind, Outcome
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError, hint
from everyshape.spec.trees import is_within

LOST_STATE = "state"
_MOST_NAMED = 3
_SURE_MISMATCHES = 3


class Judge:
    """The comparison of one case's outputs. Call it with a graph's outputs and the answer, and it gives the outcome.

    Ruling out a tie takes many reruns. Where `may_hurry`, it stops doing so once it has found a few mismatches and
    no tie, and sets `has_hurried`.
    """

    def __init__(self, case: Case, example: Answer, rtol: float | None, atol: float | None) -> None:
        self._case = case
        self.may_hurry, self.has_hurried = True, False
        self._mismatches, self._has_ties = 0, False
        self._tolerance = None if rtol is None and atol is None else Tolerance(rtol or 0.0, atol or 0.0)
        names = list(example.outputs)
        for wanted in case.ignore_padding:
            if not any(is_within(name, wanted) for name in names):
                raise InputError(f"the model has no output {wanted!r}: {hint(wanted, names)}")
        self._selective = bool(case.ignore or case.ignore_padding)
        keep = self.positions_kept(example)
        if all(keep.get(name, True) is None for name in names):
            raise InputError("the model gives no tensor to compare: return one, or ignore fewer outputs")

    def __call__(self, got: Sequence[Tensor], answer: Answer) -> Outcome:
        digest = hashlib.sha256()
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
        keep = self.positions_kept(answer) if self._selective or answer.probe.values else {}
        counted = [name for name in answer.outputs if keep.get(name, True) is not None]
        if len(got) == len(counted) < len(answer.outputs):
            # A user's own export may lack the very outputs that are ignored.
            got = list({**answer.outputs, **dict(zip(counted, got, strict=True))}.values())
        found = compare(got, answer, self._tolerance, keep, expects_ties)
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
            return Outcome("untried", "eager gives only NaN")
        compared = {name: answer.outputs[name] for name in counted}
        # Shapes alone are informative enough where nothing else is claimed.
        constants = {} if any(tensor.dtype == SHAPE_ONLY for tensor in got) else constant_outputs(compared)
        kind: Kind = "pass" if found.verdict == "agree" else "untried"
        return Outcome(kind, found.message, ties=found.ties, constants=tuple(constants.items()))

    def positions_kept(self, answer: Answer) -> dict[str, Any]:
        """For each output that is not compared whole: a mask, or None where it is left out."""
        keep: dict[str, Any] = {}
        # NaN from finite values that the search made special, as in 0/0, means that the model has no answer there.
        special = answer.probe.values and all(
            np.isfinite(tensor.array).all() for tensor in answer.inputs.values()
        )
        for name, tensor in answer.outputs.items():
            for wanted, mask in self._case.ignore_padding.items():
                if is_within(name, wanted):
                    keep[name] = _unpadded(name, tensor.array.shape, mask, answer.inputs[mask].array)
            if special and tensor.is_float and (undefined := np.isnan(tensor.array)).any():
                keep[name] = keep.get(name, True) & ~undefined
            if any(is_within(name, ignored) for ignored in self._case.ignore):
                keep[name] = None
        return keep


def _unpadded(name: str, shape: tuple[int, ...], mask_name: str, mask: Any) -> Any:
    """The positions of an output that are no padding. A longer mask also covers a cache, which comes first."""
    rank = mask.ndim
    if not 0 < rank <= len(shape) or shape[: rank - 1] != mask.shape[:-1] or shape[rank - 1] > mask.shape[-1]:
        raise InputError(
            f"output {name} has shape {shape}, which does not start like {mask_name}, {mask.shape}: "
            "ignore padding only in outputs that have a position for each token"
        )
    kept = mask[..., mask.shape[-1] - shape[rank - 1] :] != 0
    return np.broadcast_to(kept.reshape(kept.shape + (1,) * (len(shape) - rank)), shape)
