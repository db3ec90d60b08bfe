"""The probes with other values than plain draws: real samples, the usual special ones, and those that were steered."""

from collections.abc import Iterator, Sequence

from everyshape.engine.answers import Answers
from everyshape.search.cover import Hints
from everyshape.search.lines import Point
from everyshape.search.probe import Probe
from everyshape.search.recipes import (
    ALL_INPUTS,
    Values,
    listed_values,
    step,
)
from everyshape.spec.signature import Signature

# Each set of values that was steered is tried at about this many shapes.
_STEERED_SHAPES = 12


def telling_shapes(signature: Signature, points: Sequence[Point]) -> list[Point]:
    """Where each class of values is tried: at the example, and at the smallest, a middling and the largest shape."""
    ordered = sorted(points, key=signature.order)
    return [signature.example, *ordered[:1], *ordered[len(ordered) // 2 :][:1], *ordered[-1:]]


def with_other_values(
    signature: Signature, hints: Hints, points: Sequence[Point], seed: int
) -> Iterator[Probe]:
    def at(shapes: Sequence[Point], each: Sequence[Values]) -> Iterator[Probe]:
        return (Probe(tuple(point.items()), seed, values=values) for point in shapes for values in each)

    shapes = telling_shapes(signature, points)[: 2 if hints.is_costly else None]
    yield from at(shapes, [values for each in hints.classes.values() for values in each])
    spread = points[:: len(points) // _STEERED_SHAPES + 1]
    yield from at(spread, [probe.values for probe in hints.samples])
    yield from at(points, listed_values(signature))
    if hints.values:
        yield from at(spread, [*hints.values.other_sides, *hints.values.also])
        # Without these, some output was compared at no shape.
        yield from at(points, hints.values.informative)


def probes_of_samples(answers: Answers) -> list[Probe]:
    """Each real input, at its own size."""
    signature, probes = answers.signature, []
    for number, sample in enumerate(answers.spec.samples):
        sizes = signature.sizes_of({name: tensor.array.shape for name, tensor in sample.items()})
        values = {ALL_INPUTS: [step("sample", number)]}
        probes.append(Probe.at(sizes or signature.example, answers.seed, values=values))
    return probes
