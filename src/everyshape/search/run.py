"""One cell's search: replay, cover, values, generate, shrink."""

import contextlib
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from everyshape.search.cover import Hints, Point, cover
from everyshape.search.generate import generate
from everyshape.search.probe import MASK_ROWS, Probe, Shape, mask_rows
from everyshape.search.recipes import Values
from everyshape.search.shrink import shrink
from everyshape.search.trials import FailureId, Kind, Stopped, Trials
from everyshape.spec.signature import Signature

# A mismatch is the worst verdict, and each one costs eager's reruns, so a phase may end after this many.
_ENOUGH_MISMATCHES = 24
_MOST_FAILURES = 6
_STEERED_SHAPES = 12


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
    first = [example, *(probe for probe in [*replay, *hints.samples] if probe.sizes in signature.domain)]
    points, whole = cover(signature, cover_share(budget), seed, hints)
    padded = [Probe.at(signature.example, seed, mask_rows(signature, rows)) for rows in MASK_ROWS]
    padded = [probe for probe in dict.fromkeys(padded) if probe.masks]
    drawn = sorted(generate(signature, budget // 3, seed, hints.values), key=trials.order)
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
    # Once plain draws have shown a wrong answer, other values could only confuse its picture.
    if any(outcome.kind == "mismatch" for outcome in trials.outcomes.values()):
        drawn = list(dict.fromkeys(replace(probe, values=()) for probe in drawn))
    else:
        run(_with_other_values(signature, hints, points, seed), 0.75, _ENOUGH_MISMATCHES)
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


def telling_shapes(signature: Signature, points: Sequence[Point]) -> list[Point]:
    """Where each class of values is tried: at the example, and at the smallest, a middling and the largest shape."""
    ordered = sorted(points, key=signature.order)
    return [signature.example, *ordered[:1], *ordered[len(ordered) // 2 :][:1], *ordered[-1:]]


def _with_other_values(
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


def _smallest_failures(trials: Trials, reach: int) -> tuple[list[Probe], bool]:
    """The smallest probe of each distinct failure, mismatches first; and whether the first is proven minimal."""

    def rank(probe: Probe) -> tuple[object, ...]:
        outcome = trials.outcomes[probe]
        doubts = outcome.failure in slight, outcome.is_marginal
        return outcome.kind != "mismatch", *doubts, bool(probe.values), trials.order(probe)

    def priority(probe: Probe) -> tuple[object, ...]:
        """Where there are too many failures to keep, each kind still gets one."""
        return trials.outcomes[probe].kind in kinds, rank(probe)

    failed = [outcome for outcome in trials.outcomes.values() if outcome.failed]
    slight = {outcome.failure for outcome in failed} - {
        outcome.failure for outcome in failed if not outcome.slight
    }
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
