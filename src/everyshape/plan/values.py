"""Values: real samples, the usual special ones, and those that take a model's branches or make its outputs speak."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from everyshape.compare.usual import typical_size
from everyshape.engine.answers import Answer, Answers
from everyshape.engine.comparator import Constants, constant_outputs
from everyshape.protocol.reference import DataTest
from everyshape.protocol.tensor import Tensor, epsilon_of
from everyshape.search.cover import Hints
from everyshape.search.lines import Point
from everyshape.search.probe import MASK_ROWS, Probe, mask_rows
from everyshape.search.recipes import (
    ALL_INPUTS,
    Recipe,
    ValueHints,
    Values,
    free_inputs,
    step,
    together_and_alone,
    values_of,
)
from everyshape.spec.signature import Signature

# Runs of the reference to spend on finding values, for a fast model and for a slow one.
_MOST_RUNS, _MOST_COSTLY_RUNS = 240, 60
# They end sooner where they have taken this many multiplications: the first while a branch in Python has one side or no
# output has said anything, and else the second. The graph has both sides of a threshold in an operator.
_WORK_FOR_A_BRANCH, _WORK_FOR_A_THRESHOLD = 6e11, 4e10
# Each threshold and each set of values that is kept is tried at several shapes, so their numbers are capped.
_MOST_THRESHOLDS, _MOST_KEPT, _STEERED_SHAPES = 8, 16, 12
# Enough to close in on an edge to four digits.
_HALVINGS = 14
# A smaller bound guards a division, as in `normalize`. Zeros reach its other side, and no data lies on it.
_GUARD = 1e-4
# So many elements of an output mostly show that it has moved, which spares a pass over all.
_SAMPLE = 1000
# The mildest first, so that a side is reached with values that are no wilder than it takes.
_FLOAT_LADDER: list[Recipe] = [
    (text,)
    for text in """
    range:0.1:2 range:-2:-0.1 scale:4 range:0:1 shift:4 shift:-4 scale:0.1 scale:16 shift:16 shift:-16 range:0:255
    scale:0.001 scale:64 shift:256 shift:-256 scale:1000 all:0 scale:1e-07 shift:10000 shift:-10000
    """.split()  # noqa: SIM905
]
_INTEGER_LADDER: list[Recipe] = [
    (text,)
    for text in ["all:0", "all:1", "range:1:16", "range:0:255", "range:256:4096", "all:high", "range:-9:-1"]
]


@dataclass(frozen=True)
class Steering:
    """The values to try, and the branches on data that none of them took the other way.

    `faint` outputs are computed from the inputs, and none of these values moved them by much more than rounding does.
    """

    hints: ValueHints
    one_sided: Sequence[DataTest] = ()
    faint: Sequence[str] = ()


def steer(answers: Answers) -> Steering:
    """Look for such values at the example's shape, with the reference alone."""
    return _Steerer(answers).run()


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
    if hints.values:
        yield from at(spread, hints.values.other_sides)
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


class _Steerer:
    """The sides of each test on data that were seen so far, and the outputs that have said nothing yet."""

    def __init__(self, answers: Answers) -> None:
        self._answers, self._example = answers, answers.example.probe
        self._inputs = free_inputs(answers.signature)
        self._tests: dict[str, DataTest] = {}
        self._paths: set[int] = set()
        self._tried: set[Probe] = set()
        # For each test and family of recipes, the margin that it had at each value of the family's parameter.
        self._margins: dict[tuple[str, tuple[str, ...], str], dict[float, float]] = {}
        self._other_sides: list[Values] = []
        self._informative: list[Values] = []
        self._silent: set[str] = set()
        self._faint: set[str] = set()

    def run(self) -> Steering:
        drawn = self._two_draws(())
        self._silent = set(self._says_nothing(drawn))
        self._faint = self._unmoved(drawn, self._computed_from_inputs() - self._silent)
        padded = (mask_rows(self._answers.signature, rows) for rows in [(), *MASK_ROWS])
        for probe in dict.fromkeys(Probe.at(self._example.sizes, self._example.seed, m) for m in padded):
            self._follow(probe)
        # A new side may hold new tests.
        tried = -1
        while tried < len(self._tried):
            tried = len(self._tried)
            for values in itertools.chain(self._candidates(), self._between()):
                if len(self._tried) >= self._most_runs() or not self._wanted_inputs():
                    break
                self._try(values)
        hints = ValueHints(
            tuple(self._other_sides[:_MOST_KEPT]),
            tuple(self._informative),
            tuple(self._thresholds()),
            self._answers.facts.follows_operators,
        )
        one_sided = [test for test in self._open_tests() if test.kind == "branch"]
        return Steering(hints, one_sided, sorted(self._faint))

    def _most_runs(self) -> float:
        answers = self._answers
        counted = {name for name in answers.example.outputs if not answers.spec.is_ignored(name)}
        matters = counted <= self._silent | self._faint or any(
            t.kind != "threshold" for t in self._open_tests()
        )
        affordable = (_WORK_FOR_A_BRANCH if matters else _WORK_FOR_A_THRESHOLD) / max(
            answers.spec.example_work, 1
        )
        return min(_MOST_COSTLY_RUNS if answers.is_costly else _MOST_RUNS, affordable)

    def _try(self, values: Values) -> None:
        probe = Probe(self._example.shape, self._example.seed, values=values)
        if probe in self._tried:
            return
        if self._follow(probe):
            self._other_sides.append(values)
        drawn = self._two_draws(values) if self._silent or self._faint else ()
        if drawn and all(answer.rejection is None for answer in drawn):
            spoken = self._silent - self._says_nothing(drawn).keys()
            spoken |= self._faint - self._unmoved([self._answers.example, *drawn], self._faint)
            self._silent, self._faint = self._silent - spoken, self._faint - spoken
            self._informative += [values] if spoken else []

    def _follow(self, probe: Probe) -> bool:
        """Whether a test went a new way."""
        self._tried.add(probe)
        report = self._answers.followed if probe == self._example else self._answers.follow(probe)
        if report is None:
            return False
        is_new = report.path not in self._paths and any(
            test.kind == "number" for test in self._tests.values()
        )
        self._paths.add(report.path)
        for key, test in report.tests.items():
            known = self._tests.setdefault(key, test)
            is_new |= not test.sides <= known.sides
            known.sides.update(test.sides)
            recipes = {recipe for _, recipe in probe.values}
            family, _, parameter = (
                next(iter(recipes))[0].partition(":") if len(recipes) == 1 else ("", "", "")
            )
            if test.margin is not None and (family in ("scale", "shift") or not probe.values):
                names = tuple(name for name, _ in probe.values) or tuple(
                    sorted(set(test.sources) & self._inputs.keys())
                )
                for each, value in (
                    [(family, float(parameter))] if family else [("scale", 1.0), ("shift", 0.0)]
                ):
                    self._margins.setdefault((key, names, each), {})[value] = test.margin
        return is_new

    def _two_draws(self, values: Values) -> list[Answer]:
        example = self._example
        return [self._answers.at(Probe(example.shape, example.seed + n, values=values)) for n in (0, 1)]

    def _computed_from_inputs(self) -> set[str]:
        """The outputs that should follow the values that are drawn."""
        answers = self._answers
        sources = answers.followed.sources if answers.followed and not answers.facts.has_input_hook else {}
        return {
            name
            for name in answers.example.outputs
            if not (self._inputs.keys().isdisjoint(sources.get(name, ())) or answers.spec.is_ignored(name))
        }

    def _unmoved(self, answers: Sequence[Answer], names: Collection[str]) -> set[str]:
        """The outputs of floats that are nearly the same in all of these answers."""
        first, *others = (answer.outputs for answer in answers)
        return {
            name
            for name in names
            if all(name in each and not _has_moved(first[name], each[name]) for each in others)
        }

    def _says_nothing(self, answers: Sequence[Answer]) -> Constants:
        """The outputs that are empty, not finite or one and the same constant, over two draws."""
        first, second = (constant_outputs(answer.outputs) for answer in answers)
        same = {
            name: value
            for name, value in first.items()
            if value is None or second.get(name, value + 1) == value
        }
        return {name: value for name, value in same.items() if not self._answers.spec.is_ignored(name)}

    def _open_tests(self) -> list[DataTest]:
        return [test for test in self._tests.values() if len(test.sides) < 2]

    def _wanted_inputs(self) -> list[str]:
        """The inputs that something still to be steered depends on."""
        sources = {name for test in self._open_tests() for name in test.sources}
        return [name for name in self._inputs if self._silent or self._faint or name in sources]

    def _thresholds(self) -> list[float]:
        """What tests compare with. Where a number left torch, any number in the code may be that."""
        tests = sorted(self._tests.values(), key=lambda test: len(test.sides))
        hidden = self._answers.survey.numbers if any(test.kind == "number" for test in tests) else []
        bounds = [*(test.bound for test in tests if test.bound is not None), *hidden]
        return [b for b in dict.fromkeys(bounds) if not 0 < abs(b) < _GUARD][:_MOST_THRESHOLDS]

    def _candidates(self) -> Iterator[Values]:
        floats = [name for name in self._wanted_inputs() if "float" in self._inputs[name].dtype]
        integers = [name for name in self._wanted_inputs() if name not in floats]
        thresholds = self._thresholds() if self._open_tests() else []
        for names, recipes in [
            (floats, [*_FLOAT_LADDER[:3], *_around(thresholds, whole=False), *_FLOAT_LADDER[3:]]),
            (integers, [*_around(thresholds, whole=True), *_INTEGER_LADDER]),
        ]:
            for recipe in recipes:
                # Left without an end, "high" would be the largest integer there is.
                ranged = [name for name in names if "high" not in recipe[0] or self._inputs[name].has_range]
                yield from together_and_alone(ranged, recipe)

    def _between(self) -> Iterator[Values]:
        """Close in on the edge of each test, beside which a narrow band between two of them lies."""
        for (_, names, family), margins in list(self._margins.items()):
            for _ in range(_HALVINGS if any(test.kind == "branch" for test in self._open_tests()) else 0):
                pairs = itertools.pairwise(sorted(margins))
                low, high = next(((a, b) for a, b in pairs if (margins[a] > 0) != (margins[b] > 0)), (0, 0))
                if high - low > 1e-4 * max(abs(low), abs(high)):
                    yield values_of(dict.fromkeys(names, (step(family, float(f"{(low + high) / 2:.6g}")),)))


def _has_moved(before: Tensor, after: Tensor) -> bool:
    """Whether half the digits of some element have changed. With fewer, a fault could hide in the rounding."""
    if not before.is_float or before.array.shape != after.array.shape:
        return True
    share = epsilon_of(before.dtype) ** 0.5
    least = share * typical_size(before.array)
    with np.errstate(all="ignore"):
        steps = (max(1, before.array.size // _SAMPLE) | 1, 1)
        pairs = ((before.array.reshape(-1)[::step], after.array.reshape(-1)[::step]) for step in steps)
        return any((np.abs(b - a) > np.maximum(share * np.abs(a), least)).any() for a, b in pairs)


def _around(thresholds: Sequence[float], whole: bool) -> Iterator[Recipe]:
    """Values on and beside each threshold, and between each two."""
    for bound in thresholds:
        at = round(bound) if whole else bound
        near, far = (1, max(abs(at), 3)) if whole else (abs(bound) / 16 or 0.0625, max(abs(bound), 1))
        yield from ((step("range", at + sign * near, at + sign * far),) for sign in (1, -1))
        yield from (
            (step("some", at),),
            (step("all", at),),
            (step("one", at + near),),
            (step("one", at - near),),
        )
    for low, high in itertools.pairwise(sorted(thresholds)):
        yield (step("range", (3 * low + high) / 4, (low + 3 * high) / 4),)
