"""Try a graph's names on other tensors, to mend a binding that was guessed, and to tell names that are swapped."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from everyshape.compare.rule import relative_error
from everyshape.engine.answers import Answer
from everyshape.engine.binding import Binding
from everyshape.protocol.graph import Artifact
from everyshape.protocol.runtime import GraphOutputs
from everyshape.protocol.tensor import Tensor

# Every order of four inputs. Each costs a run of the graph.
_MOST_TRIED = 24
# The error between two tensors of other shapes, which is also the most that any two count as.
_NOTHING_ALIKE = 2.0
# Relative errors. Below the first a binding is right at any precision, and above the second two tensors are strangers.
_CLOSE, _UNRELATED = 0.02, 0.5
# Another binding must cut the error by this factor, so that noise never swaps names.
_BETTER = 3

# The graph's outputs under a binding, or None where it raises.
Run = Callable[[Binding], GraphOutputs | None]


class Trial(NamedTuple):
    """A binding, and the mean relative error of the outputs under it."""

    binding: Binding
    error: float


def best_binding(
    binding: Binding, graph: Artifact, example: Answer, counted: Sequence[str], run: Run
) -> Binding:
    """The binding under which the graph agrees with the reference at the example, else the one that was given."""
    first = _trial(binding, graph, example, counted, run, reorder=False)
    best = first
    for candidate in itertools.islice(itertools.chain([binding], _permuted(binding, example)), _MOST_TRIED):
        if best.error < _CLOSE:
            break
        best = min(best, _trial(candidate, graph, example, counted, run, reorder=True), key=lambda t: t.error)
    return best.binding if best.error < min(first.error / _BETTER, _UNRELATED) else binding


def differences(one: Binding, other: Binding, graph: Artifact) -> dict[str, str]:
    """The names that the other binds in another way, and what it binds them to."""
    outputs = itertools.zip_longest(graph.outputs, one.outputs, other.outputs)
    return {
        **{name: path for name, path in other.inputs.items() if one.inputs[name] != path},
        **{name: f"output {b}" for name, a, b in outputs if a != b and b is not None},
    }


def _permuted(binding: Binding, example: Answer) -> Iterator[Binding]:
    """Other orders of the inputs that have one dtype and rank: each swap of two first."""
    groups: dict[object, list[str]] = {}
    for name, path in binding.inputs.items():
        groups.setdefault((example.inputs[path].dtype, example.inputs[path].array.ndim), []).append(name)
    swaps = (((a, b), (b, a)) for names in groups.values() for a, b in itertools.combinations(names, 2))
    orders = (
        (names, order)
        for names in groups.values()
        if len(names) > 2
        for order in itertools.permutations(names)
    )
    for names, order in itertools.chain(swaps, orders):
        moved = {name: binding.inputs[other] for name, other in zip(names, order, strict=True)}
        yield dataclasses.replace(binding, inputs={**binding.inputs, **moved})
    unused = [path for path in example.inputs if path not in binding.inputs.values()]
    for name, path in itertools.product(binding.guessed & binding.inputs.keys(), unused):
        yield dataclasses.replace(binding, inputs={**binding.inputs, name: path})


def _trial(
    binding: Binding, graph: Artifact, example: Answer, counted: Sequence[str], run: Run, reorder: bool
) -> Trial:
    got = run(binding)
    if got is None or len(got) != len(graph.outputs) or any(len(output) != 1 for output in got):
        return Trial(binding, math.inf)
    tensors, outputs = [tensor for (tensor,) in got], list(binding.outputs)
    if reorder:
        outputs = _nearest_outputs(tensors, example.outputs, outputs or [None] * len(tensors))
    errors = [
        _error(t, example.outputs[name])
        for t, name in zip(tensors, outputs, strict=False)
        if name in counted and name
    ]
    # An output of the graph's that matches none of ours may be a wrong one of those that seem to be lacking.
    errors += [1.0] * min(outputs.count(None), len(set(counted) - set(outputs)))
    return Trial(
        dataclasses.replace(binding, outputs=outputs), sum(errors) / len(errors) if errors else math.inf
    )


def _nearest_outputs(
    got: Sequence[Tensor], expected: Mapping[str, Tensor], bound: Sequence[str | None]
) -> list[str | None]:
    """For each of the graph's outputs, the one of ours that it is. One that matches none keeps what it has."""
    names: dict[int, str] = {}
    doubtful = [i for i, name in enumerate(bound) if name is None or _error(got[i], expected[name]) > _CLOSE]
    names.update({index: name for index, name in enumerate(bound) if name and index not in doubtful})
    free = [name for name in expected if name not in names.values()]
    for error, index, name in sorted((_error(got[i], expected[n]), i, n) for i in doubtful for n in free):
        if error < _UNRELATED and index not in names and name not in names.values():
            names[index] = name
    return [names.get(i, None if name in names.values() else name) for i, name in enumerate(bound)]


def _error(got: Tensor, expected: Tensor) -> float:
    if got.array.shape != expected.array.shape or got.is_float != expected.is_float:
        return _NOTHING_ALIKE
    return min(relative_error(got, expected), _NOTHING_ALIKE)
