"""Lower a failing probe until no single dim can be lowered and still fail the same way."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from everyshape.search.probe import Probe
from everyshape.search.recipes import values_of
from everyshape.search.trials import Stopped, Trials

# In a range too long to try whole, one in so many of `reach` goes to the lowest sizes, before bisection.
_LOWEST_SIZES_DIVISOR = 4
# Bisection can stop above the smallest size of a periodic fault, so this many sizes below its result are tried too.
_SIZES_BELOW_BISECTION = 16


def shrink(trials: Trials, start: Probe, reach: int) -> tuple[Probe, bool]:
    """The smaller probe, and whether it is proven minimal. Per dim, `reach` lower sizes are tried one by one."""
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
        self._domain, self._failure = trials.signature.domain, trials(start).failure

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
        lowest = self._domain.lowest[name]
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
        """The probe without any recipe, and then without each step of one."""
        values = dict(self.best.values)
        yield replace(self.best, values=())
        for name, recipe in values.items():
            for index in range(len(recipe)):
                yield replace(
                    self.best, values=values_of({**values, name: recipe[:index] + recipe[index + 1 :]})
                )
