"""The comparison rule, applied with what a case leaves out of it."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from everyshape.compare import Tolerance, compare
from everyshape.engine.answers import Answer
from everyshape.protocol.tensor import Tensor
from everyshape.search.trials import Outcome
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError, hint
from everyshape.spec.trees import is_within


class Judge:
    """The comparison of one case's outputs. Call it with a graph's outputs and the answer, and it gives the outcome."""

    def __init__(self, case: Case, example: Answer, rtol: float | None, atol: float | None) -> None:
        self._case = case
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
        if key not in answer.judged:
            answer.judged[key] = self._judge(got, answer)
        return answer.judged[key]

    def _judge(self, got: Sequence[Tensor], answer: Answer) -> Outcome:
        keep = self.positions_kept(answer) if self._selective else {}
        counted = [name for name in answer.outputs if keep.get(name, True) is not None]
        if len(got) == len(counted) < len(answer.outputs):
            # A user's own export may lack the very outputs that are ignored.
            got = list({**answer.outputs, **dict(zip(counted, got, strict=True))}.values())
        found = compare(got, answer, self._tolerance, keep)
        if found.verdict == "differ":
            return Outcome("mismatch", found.message, found.output, found.error, found.allowed, found.aspect)
        if not answer.has_numbers():
            return Outcome("untried", "eager gives only NaN")
        return Outcome("pass" if found.verdict == "agree" else "untried", found.message, ties=found.ties)

    def positions_kept(self, answer: Answer) -> dict[str, Any]:
        """For each output that is not compared whole: a mask, or None where it is left out."""
        keep: dict[str, Any] = {}
        for name, tensor in answer.outputs.items():
            for wanted, mask in self._case.ignore_padding.items():
                if is_within(name, wanted):
                    keep[name] = _unpadded(name, tensor.array.shape, mask, answer.inputs[mask].array)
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
