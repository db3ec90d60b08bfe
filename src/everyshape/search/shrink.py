"""Simplify a failing probe: lower its sizes, and find which property of its values makes it fail."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from everyshape.internals.hypothesis import shrink_number
from everyshape.search.lines import Line, Point
from everyshape.search.probe import Probe, make_inputs
from everyshape.search.recipes import (
    BEYOND,
    Recipe,
    declared_ends,
    describe,
    free_inputs,
    listed_values,
    step,
    values_of,
)
from everyshape.search.trials import Stopped, Trials
from everyshape.spec.names import SOME_VALUES

# In a range too long to try whole, one in so many of `reach` goes to the lowest sizes, before bisection.
_LOWEST_SIZES_DIVISOR = 4
# Bisection can stop above the smallest size of a periodic fault, so this many sizes below its result are tried too.
_SIZES_BELOW_BISECTION = 16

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


def shrink(trials: Trials, start: Probe, reach: int) -> tuple[Probe, bool]:
    """Lower a probe until no single dim can be lowered and still fail in the same way.

    Returns the smaller probe, and whether it is proven minimal. Per dim, `reach` lower sizes are tried one by one.
    """
    shrinker = _Shrinker(trials, start, reach)
    with contextlib.suppress(Stopped):
        shrinker.run()
        return shrinker.best, shrinker.proven
    return shrinker.best, False


class _Shrinker:
    """The smallest probe found so far with the same failure, and the moves that may lower it."""

    def __init__(self, trials: Trials, start: Probe, reach: int) -> None:
        self.best, self.proven = start, True
        self._trials, self._reach = trials, reach
        self._domain, self._failure = trials.domain, trials(start).failure

    def run(self) -> None:
        previous = None
        while self.best != previous:
            previous, self.proven = self.best, True
            self._accept_first(self._plainer_values())
            self._accept_first(self._plainer_masks())
            for name in self._domain.dynamic:
                self._lower(name)

    def _accept_first(self, probes: Iterator[Probe]) -> None:
        for probe in probes:
            if self._accept(probe):
                return

    def _try_sizes(self, name: str, start: int, stop: int) -> bool:
        """Take the lowest size in this range that fails in the same way, and say whether there is one."""
        return any(self._try_size(name, size) for size in range(start, stop))

    def _accept(self, probe: Probe) -> bool:
        if probe == self.best or self._trials(probe).failure != self._failure:
            return False
        if self._trials(probe).is_marginal and not self._trials(self.best).is_marginal:
            return False
        self.best = probe
        return True

    def _try_size(self, name: str, size: int) -> bool:
        """Other dims follow where a `where` ties them to this one."""
        point = self._domain.nearest({**self.best.sizes, name: size}, hold=[name])
        order = self._trials.signature.order
        return (
            point is not None
            and order(point) < order(self.best.sizes)
            and self._accept(self.best.resized(point))
        )

    def _lower(self, name: str) -> None:
        lowest, near = self._domain.lowest[name], self._trials.signature.domain.highest[name]
        if self.best.sizes[name] > near:
            self._lower_from_afar(name, near)
        if self.best.sizes[name] > near:
            self.proven = False
            return
        if self.best.sizes[name] - lowest <= self._reach:
            self._try_sizes(name, lowest, self.best.sizes[name])
            return
        if self._try_sizes(name, lowest, lowest + self._reach // _LOWEST_SIZES_DIVISOR):
            return
        floor = lowest
        while self.best.sizes[name] - floor > 1:
            middle = (floor + self.best.sizes[name]) // 2
            if not self._try_size(name, middle):
                floor = middle
        top = self.best.sizes[name]
        self._try_sizes(name, max(lowest, top - _SIZES_BELOW_BISECTION), top)
        self.proven = False

    def _lower_from_afar(self, name: str, near: int) -> None:
        """Far sizes are slow, so they are only bisected. At an edge, the size before it settles that at once."""
        line = Line(self._domain, self.best.sizes, name)

        def is_lower(point: Point) -> bool:
            return self._accept(self.best.resized(point))

        before, start = line.beside(self.best.sizes, near), line.at(near)
        if before and start and is_lower(before) and not is_lower(start):
            line.bisect(
                start, self.best.sizes, is_lower, {probe.sizes[name] for probe in self._trials.outcomes}
            )

    def _plainer_masks(self) -> Iterator[Probe]:
        masks = dict(self.best.masks)
        for name, rows in masks.items():
            plainer = [("full",)]
            if len(rows) > 1:
                plainer += [(row,) for row in rows]
            elif ":" in rows[0]:
                plainer.append((rows[0].partition(":")[0] + ":1",))
            for pattern in plainer:
                yield Probe.at(
                    self.best.sizes, self.best.seed, {**masks, name: pattern}, dict(self.best.values)
                )

    def _plainer_values(self) -> Iterator[Probe]:
        """The probe with plain draws, and then without each step of a recipe."""
        values, served = dict(self.best.values), self._trials.served
        yield replace(self.best, values=served)
        for name, recipe in (each for each in values.items() if each not in served):
            for index in range(len(recipe)):
                yield replace(
                    self.best, values=values_of({**values, name: recipe[:index] + recipe[index + 1 :]})
                )


class ValueCause(NamedTuple):
    """What `matters` about the values, such as "im == 0 and re < 0", and the `simplest` ones, where they are few."""

    matters: str
    simplest: str | None


def find_value_cause(trials: Trials, failing: Probe, thresholds: Sequence[float]) -> ValueCause | None:
    """None where the failure does not depend on values. Give it trials of its own, whose probes are not counted."""
    with contextlib.suppress(Stopped):
        inquiry = _Inquiry(trials, failing, thresholds)
        is_chosen = failing.values or listed_values(trials.signature)
        if is_chosen or not inquiry.always_fails(dict.fromkeys(inquiry.names, ()), draws=_PLAIN_DRAWS):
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
        self._freed = {name for name, recipe in failing.values if BEYOND in recipe}
        for name in self._freed & self._inputs.keys():
            self._inputs[name] = dataclasses.replace(self._inputs[name], has_range=False, floats=None)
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
        recipes = {
            name: (*recipe, BEYOND) if name in self._freed else recipe for name, recipe in recipes.items()
        }
        values = tuple(sorted({**dict(self._failing.values), **recipes}.items()))
        return self._trials(dataclasses.replace(self._failing, values=values)).failure == self._failure

    def _classes(self, name: str) -> Iterator[tuple[Any, ...]]:
        """Classes of one input's values, the widest first: a recipe, its words, and recipes for any edges."""
        tensor, sizes = self._inputs[name], self._failing.sizes
        ends, is_float = declared_ends(tensor, sizes), "float" in tensor.dtype
        low, high = ends or (-math.inf, math.inf)
        some = "some " if math.prod(tensor.shape_at(sizes)) > 1 else ""
        if tensor.choices and not some:
            listed = [value for value in tensor.choices if self._fails({name: (step("all", value),)})]
            words = f"{name} == {' or '.join(map(str, listed))}" if len(listed) < len(tensor.choices) else ""
            yield from [((step("all", listed[0]),), words)] if listed else ()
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
