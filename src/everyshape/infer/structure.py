"""Find the structure in an example's values, such as sorted offsets, valid boxes, or a count of an axis."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from everyshape.infer.draft import Draft, Place, Structure, example_shapes
from everyshape.infer.oracle import Oracle
from everyshape.infer.roles import token_axis

# Fewer random numbers are in order, or fewer random boxes are valid, more than once in a hundred.
_FEWEST_SORTED, _FEWEST_BOXES = 6, 4
# Beyond this, numbers that are not negative are pixels, and no draws from a normal or a uniform distribution.
_SMALLEST_PIXELS = 8
# A grid's sides may have to be multiples of the size by which a model merges its patches.
_GRID_UNITS = (1, 2, 4)
# How far an axis is grown to see what goes with it.
_GROWTH = 3


def learn_structure(draft: Draft, oracle: Oracle) -> None:
    """Set each input's `structure`. One that the example could have by chance counts only where the model needs it."""
    for path, leaf in draft.items():
        if not (leaf.given or leaf.structure) and leaf.role in ("data", "lengths") and leaf.dtype != "bool":
            leaf.structure = next(_Finder(draft, oracle, path).candidates(), None)
            if leaf.structure:
                oracle.forget()


class _Finder:
    """The experiments on one input. The others stay as the oracle makes them."""

    def __init__(self, draft: Draft, oracle: Oracle, path: str) -> None:
        self._draft, self._oracle, self._path, self._leaf = draft, oracle, path, draft[path]
        self._shapes = example_shapes(draft)
        is_whole = self._leaf.example is not None and list(self._leaf.example.shape) == self._shapes[path]
        self._values: Any = self._leaf.example if is_whole else np.zeros(0)

    def candidates(self) -> Iterator[Structure]:
        if self._leaf.role == "lengths":
            yield from self._lengths()
        elif self._values.size and "float" in self._leaf.dtype:
            yield from self._boxes()
            yield from self._order()
        elif self._values.size:
            yield from self._parts()
            yield from self._count()
            yield from self._offsets()
            yield from self._order()
            yield from self._unique()

    def _lengths(self) -> Iterator[Structure]:
        """People sort the lengths of an example out of habit, so only what the model needs of them is kept."""
        if (place := token_axis(self._draft, self._path)) is None:
            return
        longest, (count,) = self._size(place), self._shapes[self._path]
        shorter, traits = max(longest - 1, 1), list[str]()
        if not self._takes([shorter] * count):
            traits.append("has_high")
        if count > 1 and not self._takes([shorter, *[longest] * (count - 1)]):
            if not self._takes([*[longest] * (count - 1), shorter]):
                yield Structure(low=None, bound=place)
            traits.append("descending")
        yield Structure(tuple(traits), 1, place)

    def _boxes(self) -> Iterator[Structure]:
        values = self._values
        if values.shape[-1:] == (4,) and not self._leaf.axes[-1].dynamic and (values >= 0).all():
            is_likely = values.size // 4 >= _FEWEST_BOXES or values.max() > _SMALLEST_PIXELS
            if is_likely and (values[..., 2:] > values[..., :2]).all() and np.isfinite(values).all():
                yield Structure(("boxes",))

    def _order(self) -> Iterator[Structure]:
        values = self._values
        if values.ndim != 1 or len(np.unique(values)) < 2:
            return
        is_unlikely = len(np.unique(values)) >= _FEWEST_SORTED and self._path not in self._oracle.indices
        # `arange` is how many people make an example of anything.
        is_unlikely &= bool((np.abs(np.diff(values.astype(np.float64))) != 1).any())
        for trait, ordered in [("ascending", values), ("descending", values[::-1])]:
            if (ordered[1:] >= ordered[:-1]).all() and (is_unlikely or not self._takes(values[::-1])):
                yield Structure((trait,))

    def _unique(self) -> Iterator[Structure]:
        """Of two writes to one place, either may win."""
        values = self._values
        if values.ndim and values.shape[-1] > 1 and np.diff(np.sort(values), axis=-1).all():
            repeated = np.concatenate([values[..., :1], values[..., :-1]], -1)
            is_small = values.size == values.shape[-1] and values.max() < 2 * values.size
            if self._path in self._oracle.overwriting or (is_small and not self._takes(repeated)):
                yield Structure(("unique",))

    def _parts(self) -> Iterator[Structure]:
        """Lengths that add up to an axis, or grids that multiply out to one."""
        values = self._values
        if values.ndim not in (1, 2) or values.min() < 1:
            return
        total = sum(math.prod(row) for row in values.reshape(len(values), -1).tolist())
        step = np.arange(values.size).reshape(values.shape) == values.size - 1
        for place in self._other_axes(total):
            if not (self._takes(values + step) or self._takes(values - step)):
                yield from self._taken([Structure(("parts",), unit, place) for unit in _GRID_UNITS], place)

    def _count(self) -> Iterator[Structure]:
        """One number that must grow with an axis, as an offset does with a cache."""
        if self._values.size != 1:
            return
        for place in self._other_axes(self._values.item()):
            if not self._oracle.measure(self._grown(place, _GROWTH)):
                yield from self._taken([Structure(low=None, bound=place)], place)

    def _offsets(self) -> Iterator[Structure]:
        """Where each bag starts, or to which graph each node belongs."""
        values = self._values
        if values.ndim != 1 or values[0] != 0 or not self._leaf.axes[0].dynamic:
            return
        steps = np.diff(values.astype(np.int64))
        if len(values) > 2 and set(steps) == {0, 1}:
            yield Structure(("groups",), 0, (self._path, 0), -1)
        elif (steps > 0).all() and ((steps > 1).any() or not self._takes(values + 1)):
            for place in self._other_axes(values[-1]):
                yield Structure(("unique", "has_low", "has_high", "ascending"), 0, place)
            longer = [place for place in self._dynamic_axes() if self._size(place) > values[-1]]
            for place in [] if self._path in self._oracle.indices else longer:
                yield Structure(("unique", "has_low", "ascending"), 0, place, -1)

    def _taken(self, structures: list[Structure], place: Place) -> Iterator[Structure]:
        """Those with which the model takes a longer axis."""
        for structure in structures:
            trial = {**self._draft, self._path: dataclasses.replace(self._leaf, structure=structure)}
            shapes = self._grown(place, _GROWTH * (structure.low or 1) ** 2)
            if self._oracle.measure_inputs(self._oracle.inputs(shapes, trial)):
                yield structure

    def _takes(self, values: Any) -> bool:
        return self._oracle.takes_values(self._shapes, {self._path: np.array(values)})

    def _dynamic_axes(self) -> list[Place]:
        others = ((path, leaf) for path, leaf in self._draft.items() if path != self._path)
        return [
            (path, index) for path, leaf in others for index, axis in enumerate(leaf.axes) if axis.dynamic
        ]

    def _other_axes(self, size: int) -> list[Place]:
        """The dynamic axes of a size, with one for all that have the same name."""
        places = [place for place in self._dynamic_axes() if self._size(place) == size]
        return list(
            {self._draft[path].axes[index].dynamic: (path, index) for path, index in places[::-1]}.values()
        )

    def _size(self, place: Place) -> int:
        return self._shapes[place[0]][place[1]]

    def _grown(self, place: Place, by: int) -> dict[str, list[int]]:
        """The example's shapes, with more on one axis and on those that were declared alike."""
        grown = self._draft[place[0]].axes[place[1]]
        return {
            path: [(axis.size or 0) + by * (axis == grown) for axis in leaf.axes]
            for path, leaf in self._draft.items()
        }
