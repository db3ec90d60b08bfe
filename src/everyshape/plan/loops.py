"""Run a real loop of steps, in which a graph is fed its own outputs, as a decoder is fed its cache."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from everyshape.engine.answers import Answer
from everyshape.engine.runtime_session import Prober
from everyshape.protocol.tensor import Tensor
from everyshape.search.probe import Probe, as_dtype, mask_rows
from everyshape.search.recipes import ALL_INPUTS, step
from everyshape.search.trials import Outcome
from everyshape.spec.names import match_names
from everyshape.spec.signature import Signature

_CARRIED = re.compile(r"past|cache|(?<!hidden_)state|memory|^(?:[hc]_?[0x]?|hidden|keys?|values?)(?:$|\W)")
# For a fast model and for a slow one. The usual range of a cache is 64 tokens, of which the prompt takes some.
_MOST_STEPS, _MOST_COSTLY_STEPS = 48, 12


class Stepped(NamedTuple):
    """The number of steps that agreed, and the first that did not."""

    agreed: int
    failure: tuple[Probe, Outcome] | None = None


def find_feeds(example: Answer) -> dict[str, str]:
    """The output that each carried input is fed from: the one with its name, or else the next that fits it."""
    carried = [name for name, tensor in example.inputs.items() if tensor.is_float and _CARRIED.search(name)]
    named = {path: name for name, path in match_names(example.outputs, carried).items()}
    feeds = {path: name for path, name in named.items() if _fits(example.inputs[path], example.outputs[name])}
    # The carried outputs come last, after the logits.
    free = [name for name in reversed(list(example.outputs)) if name not in feeds.values()]
    for path in (path for path in reversed(carried) if not named):
        if name := next((name for name in free if _fits(example.inputs[path], example.outputs[name])), None):
            feeds[path] = name
            del free[: free.index(name) + 1]
    return feeds


def run_steps(prober: Prober) -> Stepped:
    """Each step is judged alone: the reference gets the very inputs that the graph gets."""
    answers, signature = prober.session.graph.answers, prober.session.graph.signature
    lacking = prober.comparisons.comparator.lacking
    feeds = {path: name for path, name in find_feeds(answers.example).items() if name not in lacking}
    if not feeds:
        return Stepped(0)
    growing = _growing_dims(signature, answers.example, feeds)
    lowest, highest = signature.domain.lowest, signature.domain.highest
    # A prompt of the example's length, and then the fewest tokens that a step may have.
    sizes = {**signature.example, **{dim: lowest[dim] for dim in growing}}
    leading = {
        name for tensor in signature.inputs.values() for axis in tensor.shape[:1] for name in axis.names
    }
    held = {name for path in feeds for axis in signature.inputs[path].shape for name in axis.names}
    single = {name: lowest[name] for axis in growing.values() for name in axis.keys() - held - leading}
    masks = mask_rows(signature, ("full", "left:1"))
    fed: dict[str, Tensor] = {}
    most = _MOST_COSTLY_STEPS if answers.is_costly else _MOST_STEPS
    for number in range(most):
        drawn = answers.inputs(Probe.at(sizes, answers.seed + number, masks))
        within = {name: min(size, highest[name]) for name, size in sizes.items()}
        probe = Probe.at(within, answers.seed, masks, {ALL_INPUTS: [step("step", number)]})
        answer = answers.given(probe, {**drawn, **fed})
        outcome, got = prober.attempt_keeping_outputs(answer)
        if outcome.kind != "pass":
            return Stepped(number, (probe, outcome) if outcome.failed else None)
        outputs = dict(zip(answer.outputs, got, strict=True))
        fed = {
            p: Tensor(drawn[p].dtype, as_dtype(outputs[name].array, drawn[p].dtype))
            for p, name in feeds.items()
        }
        grown = {
            dim: sizes[dim] + sum(n * sizes.get(by, 1) for by, n in parts.items())
            for dim, parts in growing.items()
        }
        sizes = {**sizes, **single, **grown}
        if not _has_room(signature, fed):
            return Stepped(number + 1)
    return Stepped(most)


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
