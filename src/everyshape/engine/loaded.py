"""A graph loaded in a runtime, and how one probe comes out on it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from everyshape.compare import Tolerance, compare
from everyshape.engine.lab import Lab
from everyshape.engine.oracle import Answer
from everyshape.protocol import Tensor
from everyshape.search.trials import Outcome
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError, hint
from everyshape.spec.outputs import is_within
from everyshape.stacks.catalog import Runtime
from everyshape.stacks.errors import LibraryError, WorkerLost
from everyshape.stacks.workers import Worker

# Each crash costs a new worker: a fork for most runtimes, and many seconds for those whose workers are reused.
_MOST_CRASHES, _MOST_SLOW_CRASHES = 400, 3


class Judge:
    """Applies the comparison rule, less what the case leaves out of it."""

    def __init__(self, case: Case, example: Answer, rtol: float | None, atol: float | None) -> None:
        self._case = case
        self._tolerance = None if rtol is None and atol is None else Tolerance(rtol or 0.0, atol or 0.0)
        names = list(example.outputs)
        for wanted in case.ignore_padding:
            if not any(is_within(name, wanted) for name in names):
                raise InputError(f"the model has no output {wanted!r}: {hint(wanted, names)}")
        self._selective = bool(case.ignore or case.ignore_padding)
        if all(kept is None for kept in map(self._keep(example).get, names, [True] * len(names))):
            raise InputError("the model gives no tensor to compare: return one, or ignore fewer outputs")

    def __call__(self, got: Sequence[Tensor], answer: Answer) -> Outcome:
        found = compare(got, answer, self._tolerance, self._keep(answer) if self._selective else None)
        if found.verdict == "differ":
            return Outcome("mismatch", found.message, found.output, found.error, found.allowed)
        if not answer.has_numbers:
            return Outcome("untried", "eager gives only NaN")
        return Outcome("pass" if found.verdict == "agree" else "untried", found.message, ties=found.ties)

    def _keep(self, answer: Answer) -> dict[str, Any]:
        keep: dict[str, Any] = {}
        for name, tensor in answer.outputs.items():
            for wanted, mask in self._case.ignore_padding.items():
                if is_within(name, wanted):
                    keep[name] = _unpadded(name, tensor.array.shape, mask, answer.inputs[mask].array)
            if any(is_within(name, ignored) for ignored in self._case.ignore):
                keep[name] = None
        return keep


def _unpadded(name: str, shape: tuple[int, ...], mask_name: str, mask: Any) -> Any:
    """A mask longer than the output also covers a cache, and the output's positions are its last ones."""
    rank = mask.ndim
    if not 0 < rank <= len(shape) or shape[: rank - 1] != mask.shape[:-1] or shape[rank - 1] > mask.shape[-1]:
        raise InputError(
            f"output {name} has shape {shape}, which does not start like {mask_name}, {mask.shape}: "
            "ignore padding only in outputs that have a position for each token"
        )
    kept = mask[..., mask.shape[-1] - shape[rank - 1] :] != 0
    return np.broadcast_to(kept.reshape(kept.shape + (1,) * (len(shape) - rank)), shape)


class Loaded:
    """`names` maps the graph's inputs to ours. `outputs` are the graph's, where they may be in another order."""

    def __init__(
        self,
        lab: Lab,
        runtime: Runtime,
        path: Path,
        names: Mapping[str, str],
        example: Answer,
        outputs: Sequence[str] = (),
        **options: object,
    ) -> None:
        self._lab, self._runtime, self._path, self._options = lab, runtime, path, options
        self.names, self._example, self._outputs = names, example, list(outputs)
        self._worker: Worker | None = None
        self._crashes = 0
        self.transient = False
        self.until: float | None = None

    def __enter__(self) -> "Loaded":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._worker:
            self._lab.release_runtime(self._runtime, self._worker)
            self._worker = None

    def load(self) -> dict[str, Any]:
        """Raises LibraryError or WorkerLost."""
        self._worker = self._lab.start_runtime(self._runtime, **self._options)
        facts: dict[str, Any] = self._call("load", path=str(self._path), example=self.feed(self._example))
        return facts

    def feed(self, answer: Answer) -> dict[str, Tensor]:
        return {theirs: answer.inputs[ours] for theirs, ours in self.names.items()}

    def run(self, answer: Answer, method: str = "run") -> Any:
        if self._worker is None or not self._worker.alive:
            self.load()
        got = self._call(method, inputs=self.feed(answer))
        if self._outputs and sorted(self._outputs) == sorted(answer.outputs):
            return [got[self._outputs.index(name)] for name in answer.outputs]
        return got

    def attempt(self, answer: Answer, judge: Judge) -> Outcome:
        if answer.rejection is not None:
            return Outcome("rejected", answer.rejection)
        try:
            got = self.run(answer)
        except LibraryError as error:
            return Outcome("error", str(error))
        except WorkerLost as loss:
            self._crashes += 1
            self.transient = loss.transient
            spent = self._crashes >= (_MOST_SLOW_CRASHES if self._runtime.reuse else _MOST_CRASHES)
            return Outcome("crash", f"{self._runtime.name} {loss}", final=loss.transient or spent)
        return judge(got, answer)

    def _call(self, method: str, **arguments: Any) -> Any:
        assert self._worker is not None
        return self._worker.call(f"runtimes.{self._runtime.module}.{method}", until=self.until, **arguments)
