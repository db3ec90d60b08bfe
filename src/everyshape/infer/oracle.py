"""Ask the reference whether it takes some shapes, with contents that are as likely to be valid as can be."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from everyshape.engine.dry_runs import DryRunner
from everyshape.engine.references.base import Reference, ReferenceLost
from everyshape.infer.draft import Draft, Leaf, Structure
from everyshape.infer.roles import token_axis
from everyshape.protocol.dry_run import DryRun, transfer_work
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.reference import Measure
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.search.probe import as_dtype, draw, tiled
from everyshape.spec.tensors import parse_tensor
from everyshape.wording import some_of

Shapes = Mapping[str, Sequence[int]]
# Inputs with more elements are not worth a question: no range will reach them.
_MOST_ELEMENTS = 2**25
# From this many multiplications on, a dry run is quicker than a real one.
_SLOW_WORK = 3e10


class Oracle(contextlib.AbstractContextManager["Oracle"]):
    """The reference's verdict on each set of shapes, asked once. The inputs in `indices` are mostly zeros.

    A model that is slow to run is taken to accept what its dry run does. Only a real run can reject.
    """

    def __init__(self, reference: Reference, draft: Draft) -> None:
        self.reference, self._draft = reference, draft
        # The rows of the smallest table that each input indexes, and the inputs that say where a value is written.
        self.indices: Mapping[str, int] = {}
        self.overwriting: Collection[str] = ()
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

    def forget(self) -> None:
        """Drop the rejections, which the contents that are now known may mend."""
        self._known = {key: measure for key, measure in self._known.items() if measure}

    def takes_values(self, shapes: Shapes, given: Mapping[str, Any]) -> bool:
        """Whether it takes these values, and makes numbers of them if it does of the example."""
        measure = self.measure_inputs(self._with(self.inputs(shapes), given))
        return measure is not None and (measure.is_finite or not (self._first and self._first[1].is_finite))

    def outputs(self, inputs: Tensors) -> Tensors | None:
        with contextlib.suppress(WorkerLost, ReferenceLost):
            (reply,) = self.reference.run([inputs])
            return None if isinstance(reply, LibraryError) else reply.outputs or None
        return None

    def inputs(self, shapes: Shapes, draft: Draft | None = None) -> Tensors:
        """By another `draft`, where one is on trial."""
        leaves = draft or self._draft
        return self._with({}, {path: self._contents(path, leaf, shapes) for path, leaf in leaves.items()})

    def varied_inputs(self, shapes: Shapes, given: Mapping[str, Any], seed: int) -> Tensors:
        """Inputs whose ids and floats differ from place to place, and from seed to seed."""
        inputs, rng, varied = self.inputs(shapes), np.random.default_rng(seed), dict[str, Any]()
        for path, leaf in self._draft.items():
            values = inputs[path].array
            if leaf.role not in ("data", "cache") or leaf.structure or not values.size:
                continue
            if self.indices.get(path, 0) > 1:
                # The two seeds take other halves of the table.
                varied[path] = rng.integers(self.indices[path] // 2, size=values.shape) * 2 + seed % 2
            elif "float" in leaf.dtype and values.size > 1:
                low, high = np.nan_to_num([values.min(), values.max()], posinf=1, neginf=-1)
                varied[path] = rng.uniform(low, high if high > low else low + 1, values.shape)
        return self._with(inputs, {**varied, **given})

    def _with(self, inputs: Tensors, given: Mapping[str, Any]) -> Tensors:
        dtypes = {path: self._draft[path].dtype for path in given}
        made = {p: Tensor(dtypes[p], as_dtype(np.asarray(values), dtypes[p])) for p, values in given.items()}
        return {**inputs, **made}

    def _dry_run(self, inputs: Tensors) -> DryRun:
        self._dry_runner = self._dry_runner or (self._first and self.reference.dry_runner(self._first[0]))
        return self._dry_runner.run(dict(inputs)) if self._dry_runner else DryRun()

    def _contents(self, path: str, leaf: Leaf, shapes: Shapes) -> object:
        shape, role, given = shapes[path], leaf.role, leaf.given
        if role in ("mask", "padding"):
            return np.full(shape, role != "padding")
        if role == "positions":
            return np.zeros(shape, np.int64) + np.arange(shape[-1])
        if role == "lengths" and (place := token_axis(self._draft, path)):
            return np.full(shape, shapes[place[0]][place[1]])
        if leaf.structure:
            return _with_structure(leaf, leaf.structure, shape, shapes)
        if given and given.integers and given.has_range and not given.integers[0].names:
            return np.full(shape, given.integers[0]({}))
        if leaf.example is not None and path not in self.indices:
            return tiled(leaf.example, shape)
        if "float" in leaf.dtype:
            low, high = given.floats if given and given.floats else (0.5, 1)
            return np.random.default_rng(0).uniform(low, high, shape)
        return np.zeros(shape, np.int64)


def _with_structure(leaf: Leaf, structure: Structure, shape: Sequence[int], shapes: Shapes) -> object:
    if structure.bound:
        high = max(shapes[structure.bound[0]][structure.bound[1]] + structure.offset, structure.low or 0)
        low = high if structure.low is None else structure.low
    elif structure.traits == ("unique",):
        low, high = 0, max(shape[-1] - 1, 0)
    else:
        low, high = leaf.example.min().item(), leaf.example.max().item()
    text = f"{' '.join(structure.traits)} {leaf.dtype}[{','.join(map(str, shape))}]:{low}..{high}"
    return draw(parse_tensor(text), {})
