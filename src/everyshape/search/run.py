"""One cell's search: replay, cover, generate, shrink."""

import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from everyshape.search.cover import Hints, cover
from everyshape.search.generate import generate
from everyshape.search.probe import Probe, Shape
from everyshape.search.shrink import shrink
from everyshape.search.trials import FAILURES, Kind, Stopped, Trials

# A mismatch is the worst verdict, and each one costs eager's reruns, so a phase may end after this many.
_ENOUGH_MISMATCHES = 24
_MASK_ROWS = (("right:1", "full"), ("left:1", "full"), ("full", "empty"), ("empty",))


@dataclass(frozen=True)
class Searched:
    # Before shrinking, whose probes are not counted.
    shapes: dict[Shape, Kind]
    generated: int
    exhaustive: bool
    out_of_time: bool
    # The smallest probe of each kind of failure. The first is the verdict.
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
) -> Searched:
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
    return Searched(shapes, generated, exhaustive, not covered, failures, minimal)


def _smallest_failures(trials: Trials, reach: int) -> tuple[list[Probe], bool]:
    smallest: dict[Kind, tuple[Probe, bool]] = {}
    # Shrinking one kind can turn up another, so look again after each.
    while found := [k for k in FAILURES if k not in smallest and _probes_of(trials, k)]:
        smallest[found[0]] = shrink(trials, min(_probes_of(trials, found[0]), key=trials.order), reach)
    ranked = sorted(smallest, key=lambda kind: (kind != "mismatch", trials.order(smallest[kind][0])))
    return [smallest[kind][0] for kind in ranked], not ranked or smallest[ranked[0]][1]


def _probes_of(trials: Trials, kind: Kind) -> list[Probe]:
    return [probe for probe, outcome in trials.outcomes.items() if outcome.kind == kind]
