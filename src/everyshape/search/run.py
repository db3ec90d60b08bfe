"""One cell's search: replay, cover, generate, shrink."""

import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from everyshape.search.cover import Hints, cover
from everyshape.search.failures import FailureId
from everyshape.search.generate import generate
from everyshape.search.probe import Probe, Shape
from everyshape.search.shrink import shrink
from everyshape.search.trials import Kind, Stopped, Trials

# A mismatch is the worst verdict, and each one costs eager's reruns, so a phase may end after this many.
_ENOUGH_MISMATCHES = 24
_MOST_FAILURES = 6
_MASK_ROWS = (("right:1", "full"), ("left:1", "full"), ("full", "empty"), ("empty",))


@dataclass(frozen=True)
class SearchResult:
    """What one search saw."""

    # Before shrinking, whose probes are not counted.
    shapes: dict[Shape, Kind]
    generated: int
    exhaustive: bool
    out_of_time: bool
    # The smallest probe of each distinct failure. The first is the verdict.
    failures: list[Probe]
    minimal: bool


def cover_share(budget: int) -> int:
    return budget - budget // 3


def search(
    trials: Trials,
    budget: int,
    seed: int,
    hints: Hints,
    replay: Sequence[Probe] = (),
    seconds: float | None = None,
) -> SearchResult:
    """Try at most `budget` shapes, a third of them drawn by Hypothesis."""
    signature, started = trials.signature, time.monotonic()
    example = Probe.at(signature.example, seed)
    first = [example, *(probe for probe in replay if probe.sizes in signature.domain)]
    points, whole = cover(signature, cover_share(budget), seed, hints)
    masks = [name for name, tensor in signature.inputs.items() if tensor.is_mask]
    padded = [Probe.at(signature.example, seed, dict.fromkeys(masks, rows)) for rows in _MASK_ROWS if masks]
    drawn = sorted(generate(signature, budget // 3, seed), key=trials.order)
    seen: set[Shape] = set()

    def run(probes: Iterable[Probe], share: float | None, enough: float) -> bool:
        """Whether it got through in its share of the time."""
        trials.deadline = None if seconds is None or share is None else started + share * seconds
        allowed, planned = [], set(seen)
        for probe in probes:
            if probe.shape in planned or len(planned) < max(budget, len(first)):
                allowed.append(probe)
                planned.add(probe.shape)
        mismatches = 0
        with contextlib.suppress(Stopped):
            for probe, outcome in zip(allowed, trials.each(allowed), strict=True):
                seen.add(probe.shape)
                mismatches += outcome.kind == "mismatch"
                if mismatches >= enough:
                    break
            return True
        return trials.ended

    run(first, None, float("inf"))
    covering = [*padded, *(Probe.at(point, seed) for point in points)]
    covered = run(covering, 0.6, float("inf") if whole else _ENOUGH_MISMATCHES)
    run(drawn, 0.85, _ENOUGH_MISMATCHES // 3)
    if not covered and not any(outcome.failed for outcome in trials.outcomes.values()):
        covered = run(covering, 1.0, _ENOUGH_MISMATCHES)
    shapes = trials.by_shape()
    generated = sum(probe in trials.outcomes for probe in drawn)
    exhaustive = whole and all(tuple(point.items()) in shapes for point in points)

    trials.deadline = None if seconds is None else max(started + seconds, time.monotonic() + seconds / 8)
    failures, minimal = _smallest_failures(trials, reach=max(2 * budget, 400))
    trials.deadline = None
    return SearchResult(shapes, generated, exhaustive, not covered, failures, minimal)


def _smallest_failures(trials: Trials, reach: int) -> tuple[list[Probe], bool]:
    """The smallest probe of each distinct failure, mismatches first; and whether the first is proven minimal."""

    def rank(probe: Probe) -> tuple[object, ...]:
        return trials.outcomes[probe].kind != "mismatch", trials.order(probe)

    def priority(probe: Probe) -> tuple[object, ...]:
        """Where there are too many failures to keep, each kind still gets one."""
        return trials.outcomes[probe].kind in kinds, rank(probe)

    smallest: dict[FailureId | None, tuple[Probe, bool]] = {}
    kinds: set[Kind] = set()
    # Shrinking one failure can turn up another, so look again after each.
    while others := [p for p, o in trials.outcomes.items() if o.failed and o.failure not in smallest]:
        full = len(smallest) >= _MOST_FAILURES
        start = min(others, key=priority if full else rank)
        if full and trials.outcomes[start].kind in kinds:
            break
        smallest[trials.outcomes[start].failure] = shrink(trials, start, reach)
        kinds.add(trials.outcomes[start].kind)
    ranked = sorted(smallest.values(), key=lambda shrunk: rank(shrunk[0]))
    return [probe for probe, _ in ranked], not ranked or ranked[0][1]
