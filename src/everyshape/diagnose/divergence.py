"""Match what eager computed, step by step, with a graph's intermediate values, and find where they differ."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from everyshape.protocol.graph import Node
from everyshape.protocol.tensor import EPSILON, Tensor
from everyshape.protocol.watcher import Recording, Step

# Elements compared first, which rules out most values of the same size without reading them whole.
_SAMPLES = 8
# Two floats match within at least this many eps, however small the tolerance is.
_ROUNDING_STEPS = 4
# Beyond this a value is a mask, which must not set the scale for the others.
_HUGE = 1e8


class Divergence(NamedTuple):
    """The first step of eager's that the graph does not follow, and the node that stands for it."""

    step: Step
    node: Node | None


class PairedRun:
    """One set of inputs through both sides: eager's `steps`, and the graph's `values` by name."""

    def __init__(self, recorded: Recording, values: Mapping[str, Tensor], tolerance: float) -> None:
        self.steps = recorded.steps
        self.values, self._tolerance = values, tolerance
        self.needed = _ancestors(recorded.ends, lambda index: self.steps[index].reads)
        counts: collections.Counter[tuple[Any, ...]] = collections.Counter()
        # The same key names the same step at another shape.
        self.keys = []
        for step in self.steps:
            site = (step.name, *step.place)
            counts[site] += 1
            self.keys.append((*site, counts[site]))
        by_size: dict[int, list[str]] = collections.defaultdict(list)
        for name, tensor in values.items():
            by_size[tensor.array.size].append(name)
        self._by_size = {
            size: (names, np.array([_sample(values[name]) for name in names]))
            for size, names in by_size.items()
        }

    def equals(self, step: Step) -> list[str]:
        """The graph's values that hold what this step gave, whatever axes of size 1 they have."""
        value = step.value
        if value.array.size not in self._by_size:
            return []
        names, samples = self._by_size[value.array.size]
        tolerance = (
            max(self._tolerance, _ROUNDING_STEPS * EPSILON.get(value.dtype, 0)) if value.is_float else 0
        )
        expected = value.array.astype(np.float64).reshape(-1)
        moderate = expected[np.abs(expected) < _HUGE]
        scale = float(np.sqrt(np.mean(moderate**2))) if moderate.size else 0.0

        def close(got: Any, wanted: Any) -> Any:
            with np.errstate(all="ignore"):
                return np.isclose(got, wanted, tolerance, tolerance * scale, equal_nan=True).all(-1)

        likely = [names[index] for index in np.flatnonzero(close(samples, _sample(value)))]
        return [
            name
            for name in likely
            if self.values[name].array.squeeze().shape == value.array.squeeze().shape
            and close(self.values[name].array.reshape(-1), expected)
        ]


def link(passing: Sequence[PairedRun]) -> dict[tuple[Any, ...], list[str]]:
    """For each step's key, the graph's values that equal it in every passing run."""
    links: dict[tuple[Any, ...], list[str]] = {}
    for run in passing:
        for key, step in zip(run.keys, run.steps, strict=True):
            equal = run.equals(step)
            links[key] = [name for name in links.get(key, equal) if name in equal]
    return links


def first_unlinked(
    failing: PairedRun, passing: Sequence[PairedRun], nodes: Sequence[Node]
) -> Divergence | None:
    """The first step whose counterparts, known from shapes that pass, are all wrong here."""
    links = link(passing)
    for index in sorted(failing.needed):
        step, names = failing.steps[index], links.get(failing.keys[index], [])
        shown = names and all(name in failing.values for name in names)
        if shown and step.name != "input" and not set(names) & set(failing.equals(step)):
            return Divergence(step, next((n for n in nodes if set(n.outputs) & set(names)), None))
    return None


def first_unmatched(failing: PairedRun, nodes: Sequence[Node]) -> Divergence | None:
    """Without a passing shape: the first step on the data's path from which nothing right follows.

    A step that was fused away has no counterpart either, but later steps that read it have.
    """
    steps = failing.steps
    on_path = [index for index in sorted(failing.needed) if steps[index].data]
    equal = {index: failing.equals(steps[index]) for index in on_path}
    telling = [index for index in on_path if equal[index] and _is_telling(steps[index].value)]
    cleared = _ancestors(telling, lambda index: steps[index].reads)
    suspects = (steps[index] for index in on_path if index not in cleared and not equal[index])
    step = next((step for step in suspects if step.name != "input"), None)
    if step is None or not step.name:
        # A step without a name is a whole module, any node of which may be the first.
        return step and Divergence(step, None)
    producer = {name: node for node in nodes for name in node.outputs}
    matched = {name for names in equal.values() for name in names}
    right = matched | _ancestors(
        (name for index in telling for name in equal[index]),
        lambda name: producer[name].inputs if name in producer else (),
    )
    wrong = [
        node
        for node in nodes
        for name in node.outputs
        if name not in right
        and name in failing.values
        and failing.values[name].is_float == step.value.is_float
    ]

    def distance(node: Node) -> tuple[bool, bool]:
        return node.place.line != step.place.line, node.place.module != step.place.module

    return Divergence(step, min(wrong, key=distance, default=None))


def downstream(nodes: Sequence[Node], names: Iterable[str]) -> Iterator[int]:
    """The indices of the nodes that depend on these values."""
    reached = set(names)
    for index, node in enumerate(nodes):
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
            yield index


def _is_telling(value: Tensor) -> bool:
    """Whether a value has fractions, so that a match with it is unlikely to be chance."""
    return value.is_float and value.array.size > 0 and bool(np.any(value.array != np.round(value.array)))


def _sample(tensor: Tensor) -> Any:
    flat = tensor.array.reshape(-1)
    return flat[np.linspace(0, flat.size - 1, min(flat.size, _SAMPLES)).astype(int)].astype(np.float64)


def _ancestors(starts: Iterable[Any], reads: Any) -> set[Any]:
    found, pending = set(), [start for start in starts if start is not None]
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending.extend(reads(item))
    return found
