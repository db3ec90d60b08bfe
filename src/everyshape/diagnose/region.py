"""Try a slice of the domain through the counterexample, for the picture of the failure region."""

import contextlib
from collections.abc import Sequence

from everyshape.results.result import FailureMap
from everyshape.search.probe import Probe
from everyshape.search.trials import Stopped, Trials

_MARKS = {"pass": ".", "mismatch": "x", "error": "!", "crash": "!", "rejected": "-", "untried": " "}
# Sizes shown along one dim, and along each of two: a picture that fits a terminal and costs a few hundred runs.
# Each axis gets the export's size too, where that lies outside.
_WIDTH, _WIDTH_OF_TWO, _HEIGHT = 63, 32, 12


def map_region(trials: Trials, failing: Probe, dims: Sequence[str]) -> FailureMap | None:
    """The outcomes along one or two dims around a failing probe. `dims` are those that matter, if that is known."""
    domain, centre = trials.domain, failing.sizes
    chosen = list(dims) or _dims_that_matter(trials, failing)
    if not chosen:
        return None
    x, *others = sorted(chosen, key=lambda name: domain.lowest[name] - domain.highest[name])
    y = others[0] if others else None

    def window(name: str, length: int) -> list[int]:
        low, high = domain.ranges[name]
        start = max(low, min(centre[name] - length // 2, high - length + 1))
        return sorted({*range(start, min(start + length, high + 1)), trials.signature.example[name]})

    if y:
        xs, ys = window(x, _WIDTH_OF_TWO), window(y, _HEIGHT)
        row_sizes = [{y: size} for size in ys]
    else:
        xs, ys = window(x, _WIDTH), []
        row_sizes = [{}]
    grid = [[failing.resized({**centre, **row, x: size}) for size in xs] for row in row_sizes]
    known = {
        probe.shape
        for probe in trials.outcomes
        if (probe.masks, probe.values) == (failing.masks, failing.values)
    }
    with contextlib.suppress(Stopped):
        list(trials.each([p for row in grid for p in row if p.shape not in known and p.sizes in domain]))
    kinds = trials.by_shape()
    rows = [
        "".join(_MARKS[kinds.get(probe.shape, "untried")] if probe.sizes in domain else "-" for probe in row)
        for row in grid
    ]
    fixed = {name: centre[name] for name in domain.dynamic if name not in (x, y)}
    return FailureMap(x=x, xs=xs, y=y, ys=ys, rows=rows, fixed=fixed)


def _dims_that_matter(trials: Trials, failing: Probe) -> list[str]:
    """The two dims along which a pass most often lies beside a failure. If there is none, the widest dim."""
    domain, kinds = trials.domain, trials.by_shape()
    passing = [dict(shape) for shape, kind in kinds.items() if kind == "pass"]

    def turns(name: str) -> int:
        beside = (
            failing.resized({**point, name: point[name] + step}) for point in passing for step in (1, -1)
        )
        return sum(_MARKS[kinds.get(probe.shape, "pass")] in "x!" for probe in beside)

    counts = {name: turns(name) for name in domain.dynamic}
    ranked = sorted(counts, key=lambda name: (-counts[name], domain.lowest[name] - domain.highest[name]))
    return [name for name in ranked[:2] if counts[name]] or ranked[:1]
