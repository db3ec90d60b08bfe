"""Find values that take a model's branches, that it compares its inputs with, or that make its outputs speak."""

import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from everyshape.compare.usual import typical_size
from everyshape.engine.answers import Answer
from everyshape.engine.binding import Binding
from everyshape.engine.branches import GraphBranches
from everyshape.engine.comparator import Constants, constant_outputs
from everyshape.engine.graphs.base import Graph
from everyshape.engine.served_values import NORMAL_REACH
from everyshape.protocol.errors import WorkerLost
from everyshape.protocol.reference import TURN, DataTest
from everyshape.protocol.tensor import Tensor, epsilon_of
from everyshape.search.probe import MASK_ROWS, Probe, mask_rows
from everyshape.search.recipes import (
    BEYOND,
    Recipe,
    ValueHints,
    Values,
    free_inputs,
    step,
    together_and_alone,
    values_of,
)
from everyshape.spec.tensors import TensorSpec

# Runs of the reference to spend on finding values, for a fast model and for a slow one.
_MOST_RUNS, _MOST_COSTLY_RUNS = 240, 60
# They end sooner where they have taken this many multiplications: the first while a branch in Python has one side or no
# output has said anything, and else the second. The graph has both sides of a threshold in an operator.
_WORK_FOR_A_BRANCH, _WORK_FOR_A_THRESHOLD = 6e11, 4e10
# Each threshold and each set of values that is kept is tried at several shapes, so their numbers are capped.
_MOST_THRESHOLDS, _MOST_KEPT = 8, 16
# Each branch that is forced costs a run, and so does each draw of levels.
_MOST_FORCED, _LEVEL_DRAWS = 8, 16
# An input of up to this many numbers is a setting, such as a rate or an offset.
_MOST_SETTINGS = 8
# A larger number in the code may be a size that nothing could allocate.
_LARGEST_NAMED = 1e6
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

    Those that are `unsettled` give another answer when they are forced, and no declared range rules them out.

    `faint` outputs are computed from the inputs, and none of these values moved them by much more than rounding does.
    """

    hints: ValueHints
    one_sided: Sequence[DataTest] = ()
    faint: Sequence[str] = ()
    unsettled: Sequence[DataTest] = ()


def steer(graph: Graph, binding: Binding) -> Steering:
    """Look for such values at the example's shape."""
    with (
        GraphBranches(graph, binding) if graph.described.conditions else contextlib.nullcontext() as branches
    ):
        return _Steerer(graph, compared_values(graph, binding), branches).run()


def compared_values(graph: Graph, binding: Binding) -> dict[str, list[float]]:
    """What the graph compares each input with. Where there is a model, that shows its own tests of a large input."""
    signature, has_model = graph.answers.signature, graph.cell.problem.has_torch_model
    return {
        ours: [each.bound for each in graph.described.compared[theirs]]
        for theirs, ours in binding.inputs.items()
        if theirs in graph.described.compared and not signature.inputs[ours].is_structured
        if not has_model or (_is_setting(signature.inputs[ours]) and graph.answers.spec.is_inferred)
    }


def keeps_loops(graph: Graph) -> bool:
    return not graph.described.operators.isdisjoint(("Loop", "Scan"))


def can_judge_equal_values(graph: Graph) -> bool:
    """Equal values make ties, and only a reference that follows its operators can tell a tie from a fault."""
    return graph.answers.facts.follows_operators or not graph.described.breaks_ties


def _is_setting(tensor: TensorSpec) -> bool:
    return not any(axis.names for axis in tensor.shape) and math.prod(tensor.shape_at({})) <= _MOST_SETTINGS


class _Steerer:
    """The sides of each test on data that were seen so far, and the outputs that have said nothing yet."""

    def __init__(
        self, graph: Graph, compared: Mapping[str, Sequence[float]], branches: GraphBranches | None
    ) -> None:
        self._answers = answers = graph.answers
        self._example, self._compared, self._branches = answers.example.probe, compared, branches
        self._keeps_loops, self._can_judge_equal_values = keeps_loops(graph), can_judge_equal_values(graph)
        self._seen_at: dict[str, Probe] = {}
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
            tuple(dict.fromkeys(self._named()))[: 2 * _MOST_KEPT],
            tuple(self._like_the_example()),
            tuple(filter(math.isfinite, self._thresholds())),
            self._can_judge_equal_values,
        )
        one_sided = self._one_sided()
        # One of each line first: a line in a deep stack comes round once for every layer.
        lines = {test.place: key for key, test in reversed(one_sided.items())}
        forced = list(dict.fromkeys([*lines.values(), *one_sided]))[: max(_MOST_FORCED, len(lines))]
        unsettled = [one_sided[key] for key in forced if self._is_unsettled(key)]
        return Steering(hints, list(one_sided.values()), sorted(self._faint), unsettled)

    def _one_sided(self) -> dict[str, DataTest]:
        """In a loop that the graph keeps, it is enough that some turn takes each side."""
        branches = {key: test for key, test in self._tests.items() if test.kind == "branch"}
        sides = collections.defaultdict[str, set[bool]](set)
        groups = {key: key.partition(TURN)[0] if self._keeps_loops else key for key in branches}
        for key, test in branches.items():
            sides[groups[key]] |= test.sides
        return {key: test for key, test in branches.items() if len(sides[groups[key]]) < 2}

    def _is_unsettled(self, key: str) -> bool:
        answers, sources = self._answers, self._tests[key].sources
        is_declared = [
            name not in answers.spec.inferred and (name not in self._inputs or self._inputs[name].has_range)
            for name in sources
        ]
        if all(is_declared) or answers.facts.has_input_hook:
            return False
        answer = answers.at(self._seen_at[key])
        usual: Mapping[str, Tensor] | None = answer.outputs
        if self._branches and key in self._branches:
            usual, forced = (self._branches.answer(answer, each) for each in (None, key))
        else:
            try:
                forced = answers.reference.force(answer.inputs, key)
            except WorkerLost:
                return False
        return bool(usual and forced) and not _is_the_same(usual or {}, forced or {}, answers.spec.is_ignored)

    def _named(self) -> Iterator[Values]:
        """Values on and beside what the graph compares an input with. Python's tests of a number cannot be seen."""
        bounds = {name: list(each) for name, each in self._compared.items()}
        for test in (test for test in self._tests.values() if test.kind == "number"):
            for name in (name for name in test.sources if name in self._answers.spec.inferred):
                if name in self._inputs and _is_setting(self._inputs[name]):
                    bounds.setdefault(name, []).extend(self._answers.survey.numbers)
        for name, each in bounds.items():
            is_whole, kind = (
                "float" not in self._inputs[name].dtype,
                "all" if _is_setting(self._inputs[name]) else "one",
            )
            wanted = sorted(
                {b for b in each if not _LARGEST_NAMED < abs(b) < math.inf}, key=abs, reverse=True
            )
            for bound in wanted[:_MOST_THRESHOLDS]:
                near = 1 if is_whole else abs(bound) / 16 or 1 / 16
                for value in (bound, bound + near, bound - near) if math.isfinite(bound) else (bound,):
                    yield self._freed(values_of({name: (step(kind, value),)}))

    def _like_the_example(self) -> Iterator[Values]:
        """Floats that are drawn from a normal distribution also get the example's own range."""
        recipes = {}
        for name, tensor in self._answers.spec.samples[0].items() if self._answers.spec.samples else ():
            if tensor.is_float and name in self._inputs and not self._inputs[name].has_range:
                finite = tensor.array[np.isfinite(tensor.array)]
                low, high = (
                    float(f"{end:.3g}") for end in (finite.min(initial=np.inf), finite.max(initial=-np.inf))
                )
                if low < high and not -NORMAL_REACH < low < 0 < high < NORMAL_REACH:
                    recipes[name] = (step("range", low, high),)
        yield from [values_of(recipes)] if recipes else ()

    def _freed(self, values: Values) -> Values:
        """The same recipes, which may leave a range that was only inferred."""
        free = {
            name for name in self._answers.spec.inferred & self._inputs.keys() if self._inputs[name].has_range
        }
        return values_of({name: (*recipe, BEYOND) if name in free else recipe for name, recipe in values})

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
        of_graph = self._branches.tests(self._answers.at(probe)) if self._branches else {}
        for key, test in {**report.tests, **of_graph}.items():
            known = self._tests.setdefault(key, test._replace(sides=set(test.sides)))
            self._seen_at.setdefault(key, probe)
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
        bounds = [test.bound for test in tests if test.bound is not None]
        bounds += itertools.chain(*self._compared.values(), hidden)
        return [b for b in dict.fromkeys(bounds) if not 0 < abs(b) < _GUARD][:_MOST_THRESHOLDS]

    def _candidates(self) -> Iterator[Values]:
        floats = [name for name in self._wanted_inputs() if "float" in self._inputs[name].dtype]
        integers = [name for name in self._wanted_inputs() if name not in floats]
        thresholds = self._thresholds() if self._open_tests() else []
        copied = [name for name in self._wanted_inputs() if "example" in self._inputs[name].traits]
        yield from together_and_alone(copied, ("roll",))
        for names, recipes in [
            (floats, [*_FLOAT_LADDER[:3], *_around(thresholds, whole=False), *_FLOAT_LADDER[3:]]),
            (integers, [*_around(thresholds, whole=True), *_INTEGER_LADDER]),
        ]:
            for recipe in recipes:
                # Left without an end, "high" would be the largest integer there is.
                ranged = [name for name in names if "high" not in recipe[0] or self._inputs[name].has_range]
                yield from together_and_alone(ranged, recipe)
        # A number that the model tests for is one that it expects, though the example's range may lack it.
        for names, is_whole in [(floats, False), (integers, True)]:
            for recipe in _around(thresholds, is_whole):
                yield from map(self._freed, together_and_alone(names, recipe))
        if any(test.kind == "branch" for test in self._open_tests()):
            yield from self._with_levels(floats)

    def _with_levels(self, names: Sequence[str]) -> Iterator[Values]:
        """Random values average out. A colour, or a feature that is high throughout, decides an input's routing."""
        for seed, name in itertools.product(range(_LEVEL_DRAWS), names):
            shape = self._inputs[name].shape
            fixed = [index for index, axis in enumerate(shape) if not axis.names and axis({}) > 1]
            for axis in dict.fromkeys([*fixed[:1], *fixed[-1:]]) if len(shape) > 1 else ():
                yield values_of({name: (step("seed", seed), step("levels", axis))})

    def _between(self) -> Iterator[Values]:
        """Close in on the edge of each test, beside which a narrow band between two of them lies."""
        for (_, names, family), margins in list(self._margins.items()):
            for _ in range(_HALVINGS if any(test.kind == "branch" for test in self._open_tests()) else 0):
                pairs = itertools.pairwise(sorted(margins))
                low, high = next(((a, b) for a, b in pairs if (margins[a] > 0) != (margins[b] > 0)), (0, 0))
                if high - low > 1e-4 * max(abs(low), abs(high)):
                    yield values_of(dict.fromkeys(names, (step(family, float(f"{(low + high) / 2:.6g}")),)))


def _is_the_same(
    one: Mapping[str, Tensor], other: Mapping[str, Tensor], is_ignored: Callable[[str], bool]
) -> bool:
    return one.keys() == other.keys() and all(
        not _has_moved(tensor, other[name])
        if tensor.is_float
        else np.array_equal(tensor.array, other[name].array)
        for name, tensor in one.items()
        if not is_ignored(name)
    )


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
    special = [bound for bound in thresholds if not math.isfinite(bound)]
    yield from ((step("one", bound),) for bound in special if not whole)
    thresholds = list(filter(math.isfinite, thresholds))
    for bound in thresholds:
        at = round(bound) if whole else bound
        near, far = (1, max(abs(at), 3)) if whole else (abs(bound) / 16 or 0.0625, max(abs(bound), 1))
        yield from ((step("range", *sorted([at + sign * near, at + sign * far])),) for sign in (1, -1))
        yield from (
            (step("some", at),),
            (step("all", at),),
            (step("one", at + near),),
            (step("one", at - near),),
        )
    for low, high in itertools.pairwise(sorted(thresholds)):
        yield (step("range", (3 * low + high) / 4, (low + 3 * high) / 4),)
