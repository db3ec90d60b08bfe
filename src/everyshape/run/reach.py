"""How far the trials of a graph reach along each dim, and where among the sizes that people use it fails."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from everyshape.problem import Bound
from everyshape.results.result import Reach
from everyshape.search.cost import log_distance
from everyshape.search.lines import Line, Point
from everyshape.search.probe import Probe
from everyshape.search.trials import Stopped, Trials
from everyshape.spec.domain import Domain

# Sizes that people use for images and lengths. Those nearest to the example's are tried, and only where it has a dim of
# at least the third.
_COMMON_SIZES, _COMMON_TRIED, _LONG = (32, 64, 128, 224, 256, 320, 384, 512, 640, 1024, 1280, 2048), 3, 24
_WORK_FOR_COMMON_SIZES = 1e11
# A size is degenerate where it is 0, or where the example's is at least this many times as large.
_DEGENERATE_RATIO = 8


def reach_of(trials: Trials, traced: Mapping[str, int], bounds: Mapping[str, Bound]) -> dict[str, Reach]:
    passed, failed = _sides(trials)
    ceilings, reach = _ceilings(trials, passed, failed), {}
    for dim in trials.signature.domain.dynamic:
        run = max((point[dim] for point in passed), default=None)
        reach[dim] = Reach(run=run, traced=None if failed else traced.get(dim))
        if dim in ceilings:
            reach[dim]["ceiling"] = ceilings[dim]
        if bound := bounds.get(dim):
            reach[dim].update({"end": bound.size, "why": bound.why})
            reach[dim]["traced"] = reach[dim]["traced"] and min(traced[dim], bound.size)
    return reach


def largest_pass(trials: Trials) -> Point | None:
    """The passing shape at which two dims together are furthest beyond the example, where there are two."""
    dynamic, example = trials.signature.domain.dynamic, trials.signature.example

    def span(point: Point) -> tuple[float, int]:
        growths = sorted(point[dim] / max(example[dim], 1) for dim in dynamic)
        return growths[-2], math.prod(point[dim] for dim in dynamic)

    return max(_sides(trials)[0], key=span, default=None) if len(dynamic) > 1 else None


def try_common_sizes(trials: Trials, domain: Domain, failing: Probe) -> None:
    """Try a failure at the common sizes nearest to the example, until it shows at one."""
    example = trials.signature.example
    long = [dim for dim in domain.dynamic if example[dim] >= _LONG]
    points = (domain.nearest({**example, **dict.fromkeys(long, size)}, hold=long) for size in _COMMON_SIZES)
    others = [point for point in points if point and point != example]
    others.sort(key=lambda point: log_distance(point, example))
    # Beyond a threshold, only the larger ones can fail.
    larger = [point for point in others if all(point[dim] >= failing.sizes[dim] for dim in long)]
    with contextlib.suppress(Stopped), trials.limited(_WORK_FOR_COMMON_SIZES):
        for point in [*others[:_COMMON_TRIED], *larger[:1]]:
            if trials(failing.resized(point)).failed:
                return


def where_it_fails(trials: Trials, failing: Probe) -> dict[str, Any]:
    """The fields of a result that say whether a failure matters at the sizes that people use."""
    example = trials.signature.example
    alike = [p.sizes for p, outcome in trials.outcomes.items() if outcome.kind == trials(failing).kind]

    def remoteness(point: Point) -> tuple[bool, float]:
        moved = [size for dim, size in point.items() if size != example[dim]]
        return any(size not in _COMMON_SIZES for size in moved), log_distance(point, example)

    nearest = min(alike, key=remoteness)
    return {
        "nearest_failure": None if nearest == failing.sizes else nearest,
        "only_up_to": degenerate_sizes(trials),
    }


def degenerate_sizes(trials: Trials) -> dict[str, int] | None:
    """Where every failing shape has a degenerate size: the largest such of each dim."""
    example, largest = trials.signature.example, dict[str, int]()
    failed = _sides(trials)[1]
    small = [
        {
            dim: size
            for dim, size in point.items()
            if example[dim]
            and size * _DEGENERATE_RATIO <= example[dim]
            and (size == 0 or example[dim] >= _LONG)
        }
        for point in failed
    ]
    for sizes in sorted(small, key=len):
        if not sizes:
            return None
        if not any(size <= largest.get(dim, -1) for dim, size in sizes.items()):
            dim = min(sizes, key=lambda dim: (dim not in largest, sizes[dim]))
            largest[dim] = sizes[dim]
    return largest or None


def _sides(trials: Trials) -> tuple[list[Point], list[Point]]:
    """The shapes that passed, and those that failed."""
    kinds = trials.by_shape()
    failed = {probe.shape for probe, outcome in trials.outcomes.items() if outcome.failed}
    return [dict(shape) for shape, kind in kinds.items() if kind == "pass"], [*map(dict, failed)]


def _ceilings(trials: Trials, passed: list[Point], failed: list[Point]) -> dict[str, int]:
    """The last size that passes, of each dim beyond which all fails. There are none unless that is every failure."""
    ceilings = {}
    for dim in trials.signature.domain.dynamic if passed else ():
        last = max(passed, key=lambda point: point[dim])
        first = min((point[dim] for point in failed if point[dim] > last[dim]), default=None)
        if first is not None and Line(trials.domain, last, dim).beside(last, first - 1) is None:
            ceilings[dim] = last[dim]
    is_all = all(any(point[dim] > size for dim, size in ceilings.items()) for point in failed)
    return ceilings if is_all else {}
