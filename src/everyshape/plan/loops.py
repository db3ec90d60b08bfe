"""Run a real loop of steps, in which a graph is fed its own outputs, as a decoder is fed its cache."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from everyshape.engine.answers import Answer
from everyshape.engine.runtime_session import Prober
from everyshape.engine.served_values import Served
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.search.lines import Point
from everyshape.search.probe import Probe, as_dtype, mask_rows
from everyshape.search.recipes import ALL_INPUTS, step
from everyshape.search.trials import Outcome
from everyshape.spec.names import match_names
from everyshape.spec.signature import Signature

# For a fast model and for a slow one. The usual range of a cache is 64 tokens, of which the prompt takes some.
_MOST_STEPS, _MOST_COSTLY_STEPS = 48, 12
# A loop that starts just before an edge crosses it in this many steps. Few edges are worth that.
_STEPS_AT_AN_EDGE, _MOST_EDGES = 3, 2
# An output that grows beyond this was never meant to be fed back.
_RUNAWAY = 1e4


class Stepped(NamedTuple):
    """The number of steps that agreed, and the first that did not."""

    agreed: int
    failure: tuple[Probe, Outcome] | None = None


def find_feeds(signature: Signature, example: Answer) -> dict[str, str]:
    """The output that each carried input is fed from: one that fits it and has its name, or else the next that fits.

    The first input is the stream itself, unless another is left for that.
    """
    inputs, outputs = example.inputs, example.outputs
    data = [
        path
        for path, tensor in inputs.items()
        if tensor.array.size != 1 and not signature.inputs[path].is_structured
    ]
    carried = [path for path in data if inputs[path].is_float and not signature.inputs[path].has_range]
    named = {path: name for name, path in match_names(outputs, carried).items()}
    feeds = {path: name for path, name in named.items() if _fits(inputs[path], outputs[name])}
    # The carried outputs come last, after the logits.
    free = [name for name in reversed(list(outputs)) if name not in feeds.values()]
    for path in (path for path in reversed(carried) if not named):
        if name := next((name for name in free if _fits(inputs[path], outputs[name])), None):
            feeds[path] = name
            del free[: free.index(name) + 1]
    if data and feeds.keys() >= set(data):
        del feeds[data[0]]
    return feeds


def run_steps(prober: Prober, edges: Sequence[Point]) -> Stepped:
    """From its start, and then from just before each of these far edges that a growing cache crosses."""
    answers, signature = prober.session.graph.answers, prober.session.graph.signature
    lacking = prober.comparisons.comparator.lacking
    feeds = {
        path: name for path, name in find_feeds(signature, answers.example).items() if name not in lacking
    }
    if not feeds:
        return Stepped(0)
    loop = _Loop(prober, feeds)
    stepped = loop.from_each_start(_MOST_COSTLY_STEPS if answers.is_costly else _MOST_STEPS)
    far = [
        point for point in edges if any(point[dim] > signature.domain.highest[dim] for dim in loop.growing)
    ]
    for point in far[:_MOST_EDGES]:
        if stepped.failure is None:
            more = loop.run(point, {}, range(stepped.agreed, stepped.agreed + _STEPS_AT_AN_EDGE), is_far=True)
            stepped = Stepped(stepped.agreed + more.agreed, more.failure)
    return stepped


class _Loop:
    """Each step is judged alone: the reference gets the very inputs that the graph gets."""

    def __init__(self, prober: Prober, feeds: Mapping[str, str]) -> None:
        self._prober, self._feeds = prober, feeds
        self._answers, self._signature = prober.session.graph.answers, prober.session.graph.signature
        inputs, lowest = self._signature.inputs, self._signature.domain.lowest
        self.growing = _growing_dims(self._signature, self._answers.example, feeds)
        leading = {name for tensor in inputs.values() for axis in tensor.shape[:1] for name in axis.names}
        held = {name for path in feeds for axis in inputs[path].shape for name in axis.names}
        # After the prompt, a step has the fewest tokens that it may have.
        self._single = {
            name: lowest[name] for by in self.growing.values() for name in by.keys() - held - leading - {""}
        }
        self._chunk = next(
            (name for name in self._signature.domain.dynamic if name not in held | leading), None
        )
        self._counters = [
            path
            for path, tensor in inputs.items()
            if tensor.integers and not tensor.choices and self._answers.example.inputs[path].array.size == 1
            if not any(axis.names - leading for axis in tensor.shape) and path in self._answers.spec.inferred
        ]

    def from_each_start(self, most: int) -> Stepped:
        """From the example's state, and from the emptiest one, since an example's cache is often random numbers."""
        signature, samples = self._signature, self._answers.spec.samples
        emptiest = {**signature.example, **{dim: signature.domain.lowest[dim] for dim in self.growing}}
        state = {path: samples[0].get(path) for path in [*self._feeds, *self._counters]} if samples else {}
        shapes = {path: tensor.shape_at(signature.example) for path, tensor in signature.inputs.items()}
        known = {path: each for path, each in state.items() if each and each.array.shape == shapes[path]}
        if not known or len(known) < len(state):
            return self._from(emptiest, {}, most)
        first = self._from(signature.example, known, most)
        if first.failure or emptiest == signature.example:
            return first
        second = self._from(emptiest, {}, most)
        return Stepped(max(first.agreed, second.agreed), second.failure)

    def _from(self, sizes: Point, state: Tensors, most: int) -> Stepped:
        stepped = self.run(sizes, state, range(most))
        if self._counters and stepped.agreed < 2 and stepped.failure is None:
            # The reference takes no other value of them, so they are settings.
            self._counters = []
            return self.run(sizes, {path: state[path] for path in self._feeds if state}, range(most))
        return stepped

    def run(self, sizes: Point, state: Tensors, numbers: range, is_far: bool = False) -> Stepped:
        answers, signature = self._answers, self._signature
        masks, highest = mask_rows(signature, ("full", "left:1")), signature.domain.highest
        served = dict((self._prober.comparisons.comparator.served or Served()).values)
        for agreed, number in enumerate(numbers):
            inputs = {**answers.inputs(Probe.at(sizes, answers.seed + number, masks, served)), **state}
            shown = sizes if is_far else {name: min(size, highest[name]) for name, size in sizes.items()}
            probe = Probe.at(shown, answers.seed, masks, {ALL_INPUTS: [step("step", number)]})
            answer = answers.given(probe, inputs)
            outcome, got = self._prober.attempt_keeping_outputs(answer)
            if outcome.kind != "pass":
                return Stepped(agreed, (probe, outcome) if outcome.failed else None)
            outputs = dict(zip(answer.outputs, got, strict=True))
            state = {
                path: Tensor(inputs[path].dtype, as_dtype(outputs[name].array, inputs[path].dtype))
                for path, name in self._feeds.items()
            }
            has_run_away = any(not (np.abs(each.array) < _RUNAWAY).all() for each in state.values())
            if has_run_away or not (is_far or _has_room(signature, state)):
                return Stepped(agreed + 1)
            added = {
                dim: sum(n * sizes.get(by, 1) for by, n in parts.items())
                for dim, parts in self.growing.items()
            }
            advance = next(itertools.chain(added.values(), [sizes.get(self._chunk or "", 1)]))
            for path in self._counters:
                state[path] = Tensor(inputs[path].dtype, np.asarray(inputs[path].array + advance))
            sizes = {**sizes, **self._single, **{dim: sizes[dim] + more for dim, more in added.items()}}
        return Stepped(len(numbers))


def _fits(given: Tensor, made: Tensor) -> bool:
    """Whether an output is an input, perhaps grown along one axis."""
    if not made.is_float or given.array.ndim != made.array.ndim:
        return False
    changes = [b - a for a, b in zip(given.array.shape, made.array.shape, strict=True) if a != b]
    return not changes or (len(changes) == 1 and changes[0] > 0)


def _growing_dims(
    signature: Signature, example: Answer, feeds: Mapping[str, str]
) -> dict[str, dict[str, int]]:
    """Each dim that counts the tokens seen, and what a step adds to it: a dim, or under "" a number."""
    sizes, growing = signature.example, {}
    others = [
        axis for name, tensor in signature.inputs.items() if name not in feeds for axis in tensor.shape[1:]
    ]
    for path, name in feeds.items():
        for axis, made in zip(signature.inputs[path].shape, example.outputs[name].array.shape, strict=True):
            # A sliding window stops a cache's growth, while a mask of both lengths goes on.
            sums = [
                other(sizes)
                for other in others
                if axis.names < other.names or (axis.names == other.names and other.text != axis.text)
            ]
            if axis.text in sizes and (added := max([made, *sums]) - axis(sizes)) > 0:
                new = next(
                    (o.text for o in others if o.text in sizes and o.text != axis.text and o(sizes) == added),
                    "",
                )
                growing[axis.text] = {new: 1 if new else added}
    return growing


def _has_room(signature: Signature, fed: Mapping[str, Tensor]) -> bool:
    highest = signature.domain.highest
    return all(
        size <= axis(highest)
        for path, tensor in fed.items()
        for size, axis in zip(tensor.array.shape, signature.inputs[path].shape, strict=True)
    )
