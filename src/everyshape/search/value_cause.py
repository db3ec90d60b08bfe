"""Find which property of its values makes a probe fail, and the simplest values that still fail."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from everyshape.internals.hypothesis import shrink_number
from everyshape.search.probe import Probe, make_inputs
from everyshape.search.recipes import Recipe, declared_ends, describe, step
from everyshape.search.trials import Stopped, Trials
from everyshape.search.value_classes import free_inputs
from everyshape.spec.names import SOME_VALUES

# Fresh draws that must all fail before a class of values is named. More would rule out chance better, at a run each.
_DRAWS = 8
# Plain draws that must all fail to show that values do not matter. Every finding pays for these, so they are fewer.
_PLAIN_DRAWS = 3
# Each input costs a run or more for each class, so with more inputs the recipe is described as it is.
_MOST_INPUTS = 4
# More elements than this are too many to print in a message.
_MOST_ELEMENTS = 16
# Runs that Hypothesis may spend on shrinking the elements.
_MOST_SHRINKING = 200
# A class such as `x > 2` starts this share of the bound past it, which is well clear of rounding.
_GAP_FROM_BOUND = 1 / 64
# It reaches at least this far past the bound, to take in the values that plain draws give.
_FLOAT_REACH = 3
_INTEGER_REACH = 9


class ValueCause(NamedTuple):
    """What `matters` about the values, such as "im == 0 and re < 0", and the `simplest` ones, where they are few."""

    matters: str
    simplest: str | None


def find_value_cause(trials: Trials, failing: Probe, thresholds: Sequence[float]) -> ValueCause | None:
    """None where the failure does not depend on values. Give it trials of its own, whose probes are not counted."""
    with contextlib.suppress(Stopped):
        inquiry = _Inquiry(trials, failing, thresholds)
        if failing.values or not inquiry.always_fails(dict.fromkeys(inquiry.names, ()), draws=_PLAIN_DRAWS):
            return ValueCause(inquiry.what_matters(), inquiry.simplest())
    return None


def _shown(number: float) -> str:
    """An integer keeps all its digits."""
    return str(number) if isinstance(number, int) else f"{number:g}"


class _Inquiry:
    """Experiments on the values of one failing probe, at its shape."""

    def __init__(self, trials: Trials, failing: Probe, thresholds: Sequence[float]) -> None:
        self._trials, self._failing, self._thresholds = trials, failing, thresholds
        self._failure = trials(failing).failure
        self._inputs, self._made = free_inputs(trials.signature), make_inputs(trials.signature, failing)
        self.names = [
            name for name, tensor in self._inputs.items() if math.prod(tensor.shape_at(failing.sizes))
        ]

    def always_fails(self, recipes: dict[str, Recipe], draws: int = _DRAWS) -> bool:
        """Whether fresh draws of these inputs all fail in the same way, with the others held as they are."""
        return all(
            self._fails({name: (step("seed", draw), *recipe) for name, recipe in recipes.items()})
            for draw in range(draws)
        )

    def what_matters(self) -> str:
        """The widest class of each input in which the failure stays. The classes are then confirmed together."""
        literal = describe(self._failing.values) or SOME_VALUES
        if len(self.names) > _MOST_INPUTS:
            return literal
        found: dict[str, tuple[Recipe, str]] = {}
        for name in self.names:
            for recipe, words, *edges in self._classes(name):
                # Draws seldom come near the far end of a class.
                if all(self._fails({name: edge}) for edge in edges) and self.always_fails({name: recipe}):
                    found[name] = recipe, words
                    break
        # An input that was drawn plainly may only have to let the fault show, so it can stay as it is.
        special = {name: found[name] for name, _ in self._failing.values if name in found}
        for classes, needed in ((found, self.names), (special, self._failing.values)):
            words = " and ".join(sorted(text for _, text in classes.values() if text))
            recipes = {name: recipe for name, (recipe, _) in classes.items()}
            if words and len(classes) == len(needed) and self.always_fails(recipes):
                return words
        return literal

    def simplest(self) -> str | None:
        """The values after Hypothesis has shrunk each as far as the failure stays."""
        made = self._made
        if sum(made[name].array.size for name in self.names) > _MOST_ELEMENTS:
            return None
        values = {name: made[name].array.astype(object).reshape(-1).tolist() for name in self.names}
        limit = len(self._trials.outcomes) + _MOST_SHRINKING

        def fails_with(name: str, index: int, number: Any) -> bool:
            ends = declared_ends(self._inputs[name], self._failing.sizes) or (number, number)
            if len(self._trials.outcomes) > limit or not (ends[0] <= number <= ends[1]):
                return False
            changed = {**values, name: [*values[name][:index], number, *values[name][index + 1 :]]}
            return self._fails({n: (step("exactly", *(+v for v in row)),) for n, row in changed.items()})

        for name, row in values.items():
            for index, number in enumerate(row):
                if math.isfinite(number):
                    row[index] = shrink_number(+number, lambda n, name=name, i=index: fails_with(name, i, n))  # type: ignore[misc]
                    if row[index] == 0 and isinstance(number, float) and fails_with(name, index, 0.0):
                        row[index] = 0.0  # Without a sign, unless that matters.
        shown = {
            name: np.reshape(
                [f"{v:.7g}" if isinstance(v, float) else str(v) for v in row], made[name].array.shape
            )
            for name, row in values.items()
        }
        return ", ".join(f"{name}={array.tolist()}".replace("'", "") for name, array in shown.items())

    def _fails(self, recipes: dict[str, Recipe]) -> bool:
        values = tuple(sorted({**dict(self._failing.values), **recipes}.items()))
        return self._trials(dataclasses.replace(self._failing, values=values)).failure == self._failure

    def _classes(self, name: str) -> Iterator[tuple[Any, ...]]:
        """Classes of one input's values, the widest first: a recipe, its words, and recipes for any edges."""
        tensor, sizes = self._inputs[name], self._failing.sizes
        ends, is_float = declared_ends(tensor, sizes), "float" in tensor.dtype
        low, high = ends or (-math.inf, math.inf)
        some = "some " if math.prod(tensor.shape_at(sizes)) > 1 else ""
        yield (), ""
        if some:
            yield ("repeats",), f"a repeated {'value' if is_float else 'index'} in {name}"
        limits = {*self._thresholds, 0}
        if ends and not is_float:
            limits.update(ends)
        bounds = sorted(limits)
        for sign, word in ((1, ">"), (-1, "<")):
            for bound in bounds[::sign]:
                if is_float:
                    near, far = max(abs(bound), 1) * _GAP_FROM_BOUND, max(abs(bound), _FLOAT_REACH)
                else:
                    near, far = 1, max(abs(bound), _INTEGER_REACH)
                # A bound outside the declared range would single out nothing.
                if low <= bound + sign * near <= high and low <= bound <= high:
                    if some:
                        yield (step("one", bound + sign * near),), f"some {name} {word} {_shown(bound)}"
                    far_end = "high" if sign > 0 else "low"
                    edges = [(step("all", far_end),)] if ends else []
                    span = step("range", bound + sign * near, bound + sign * far)
                    yield (span,), f"{name} {word} {_shown(bound)}", *edges
        special = [0, *self._thresholds, *(ends or ())]
        if not np.isfinite(self._made[name].array).all():
            special += [math.nan, math.inf, -math.inf]
        for value in dict.fromkeys(v for v in special if low <= v <= high or (not ends and math.isnan(v))):
            text = "is NaN" if math.isnan(value) else f"== {_shown(value)}"
            yield (step("one", value),), f"{some}{name} {text}"
            yield (step("all", value),), f"{name} {text}"
        if own := dict(self._failing.values).get(name):
            yield own, describe(((name, own),))
