"""Ask the reference whether it takes some shapes, with contents that are as likely to be valid as can be."""

import contextlib
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from everyshape.engine.dry_runs import DryRunner
from everyshape.engine.references.base import Reference, ReferenceLost
from everyshape.infer.draft import Draft
from everyshape.infer.roles import role_of, token_axis
from everyshape.protocol.dry_run import DryRun, transfer_work
from everyshape.protocol.errors import WorkerLost
from everyshape.protocol.reference import Measure
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.search.probe import as_dtype, tiled
from everyshape.wording import some_of

Shapes = Mapping[str, Sequence[int]]
# Inputs with more elements are not worth a question: no range will reach them.
_MOST_ELEMENTS = 2**25
# From this many multiplications on, a dry run is quicker than a real one.
_SLOW_WORK = 3e10


class Oracle(contextlib.AbstractContextManager["Oracle"]):
    """The reference's verdict on each set of shapes, asked once. The inputs in `indices` are all zeros.

    A model that is slow to run is taken to accept what its dry run does. Only a real run can reject.
    """

    def __init__(self, reference: Reference, draft: Draft) -> None:
        self.reference, self._draft = reference, draft
        self.indices: Collection[str] = ()
        # Why each question got no answer, such as a time-out. That is no rejection.
        self.unanswered: list[str] = []
        self._known: dict[object, Measure | None] = {}
        self._largest = max(_MOST_ELEMENTS, 4 * sum(np.size(leaf.example) for leaf in draft.values()))
        # The first inputs that were taken, and what they cost.
        self._first: tuple[Tensors, Measure] | None = None
        self._dry_runner: DryRunner | None = None

    def __exit__(self, *exception: object) -> None:
        if self._dry_runner:
            self._dry_runner.__exit__(None, None, None)

    @property
    def is_slow(self) -> bool:
        return self._first is not None and self._first[1].work > _SLOW_WORK

    @property
    def questions(self) -> int:
        return len(self._known)

    def measure(self, shapes: Shapes) -> Measure | None:
        """None where the shapes are rejected. Those that are too large to try count as endless work."""
        key = tuple(map(tuple, shapes.values()))
        if any(size < 0 for shape in key for size in shape):
            return None
        if sum(np.prod(shape, dtype=float) for shape in key) > self._largest:
            return Measure(np.inf, "float32", True)
        if key not in self._known:
            inputs = self.inputs(shapes)
            dry = self._dry_run(inputs) if self.is_slow else DryRun()
            if self._first and dry.is_whole:
                self._known[key] = self._first[1]._replace(work=dry.work + transfer_work(inputs.values()))
            elif measure := self._known.setdefault(key, self.measure_inputs(inputs)):
                self._first = self._first or (inputs, measure)
        return self._known[key]

    def has_window(self, shapes: Shapes, other: Shapes) -> bool:
        """Whether a graph slides a window over an axis that differs between these shapes."""
        return self._dry_run(self.inputs(shapes)).windows != self._dry_run(self.inputs(other)).windows

    def measure_inputs(self, inputs: Tensors) -> Measure | None:
        """None where they are rejected, or where the question is added to `unanswered`."""
        try:
            return self.reference.measure(inputs)
        except (WorkerLost, ReferenceLost) as loss:
            if loss.transient:
                shapes = some_of([f"{path}{list(tensor.array.shape)}" for path, tensor in inputs.items()])
                self.unanswered.append(f"{self.reference.name} {loss} at {shapes}")
        return None

    def inputs(self, shapes: Shapes) -> Tensors:
        return {
            path: Tensor(leaf.dtype, as_dtype(np.asarray(self._contents(path, shapes)), leaf.dtype))
            for path, leaf in self._draft.items()
        }

    def _dry_run(self, inputs: Tensors) -> DryRun:
        self._dry_runner = self._dry_runner or (self._first and self.reference.dry_runner(self._first[0]))
        return self._dry_runner.run(dict(inputs)) if self._dry_runner else DryRun()

    def _contents(self, path: str, shapes: Shapes) -> object:
        leaf, shape = self._draft[path], shapes[path]
        role, given = role_of(path, leaf), leaf.given
        if role in ("mask", "padding", "switch"):
            return np.full(shape, role != "padding")
        if role == "positions":
            return np.zeros(shape, np.int64) + np.arange(shape[-1])
        if role == "lengths" and (place := token_axis(self._draft, path)):
            return np.full(shape, shapes[place[0]][place[1]])
        if given and given.integers and given.has_range and not given.integers[0].names:
            return np.full(shape, given.integers[0]({}))
        if leaf.example is not None and path not in self.indices:
            return tiled(leaf.example, shape)
        if "float" in leaf.dtype:
            low, high = given.floats if given and given.floats else (0.5, 1)
            return np.random.default_rng(0).uniform(low, high, shape)
        return np.zeros(shape, np.int64)
