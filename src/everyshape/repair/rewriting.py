"""The plans that need one export: swaps, symbolic sizes, patches and other export shapes, cheapest first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from everyshape.protocol.repair import SLOWER_SWAPS
from everyshape.repair.attempts import Attempt, Attempts
from everyshape.repair.plan import (
    FORGET_SHAPES,
    LOWER_IR,
    NAME_LAST,
    TRIM_INPUTS,
    UNOPTIMIZED,
    Plan,
    Site,
    best_export_shape,
    kinds_of,
    sites_of,
)
from everyshape.search.probe import Shape

# Kinds of change that are left out, or added, one at a time. Each costs an export and a search.
_MOST_KINDS = 8
# A domain of up to this many shapes is listed whole, to choose the best one to export at. A larger one is not.
_MOST_LISTED_SHAPES = 2000


def single_exports(attempts: Attempts, exporter: str) -> Iterator[Attempt]:
    """Each attempt in turn. The caller stops at one that passes."""
    yield (bare := attempts(Plan(exporter)))
    steps, refused = frozenset({FORGET_SHAPES, TRIM_INPUTS}), [attempts.finding, bare.result]
    if any(result.is_too_new for result in refused):
        steps |= {LOWER_IR}
    # A runtime reports only its first reason to refuse a graph, which may hide a clash of names.
    if any(result.stage == "load" for result in refused):
        steps |= {NAME_LAST}
    yield (everything := attempts(Plan(exporter, None, steps)))
    sites = everything.plan.sites or frozenset()
    # One change that does harm can spoil the rest, so try the blamed ones alone, and all but each kind.
    yield attempts(Plan(exporter, blamed_sites(attempts, everything), steps))
    best = max(everything, bare, key=lambda attempt: attempt.score)
    slower = frozenset(site._replace(name=SLOWER_SWAPS.get(site.name, site.name)) for site in sites)
    yield (attempt := attempts(Plan(exporter, slower, steps)))
    best = max(best, attempt, key=lambda attempt: attempt.score)
    kinds = kinds_of(sites)[:_MOST_KINDS]
    if len(kinds) > 1:
        for kind in kinds:
            yield (attempt := attempts(Plan(exporter, sites - kind, steps)))
            best = max(best, attempt, key=lambda attempt: attempt.score)
    # If nothing has beaten the plain export, add one kind at a time, and keep each that helps.
    if best is bare:
        for kind in kinds:
            yield (attempt := attempts(Plan(exporter, kind | (best.plan.sites or frozenset()), steps)))
            best = max(best, attempt, key=lambda attempt: attempt.score)
    blame = attempts.finding.blame
    if blame is None or blame["layer"] in ("graph-optimizer", "unknown"):
        yield attempts(replace(best.plan, steps=steps | {UNOPTIMIZED}))
    for shape in _other_shapes(attempts, best):
        yield attempts(replace(best.plan, at=shape, sites=None if best is everything else best.plan.sites))


def blamed_sites(attempts: Attempts, attempt: Attempt) -> frozenset[Site]:
    """Of the sites that an attempt met, those at the line that the diagnosis names."""
    blame = attempts.finding.blame
    if not (blame and blame["file"]):
        return frozenset()
    name = blame["file"].rpartition("/")[2]
    return sites_of([c for c in attempt.changes if c.line == blame["line"] and c.file.endswith(name)])


def simplified(attempts: Attempts, attempt: Attempt) -> Iterator[Attempt]:
    """Ever smaller plans that pass too, so that only what is at fault is changed."""
    plan = attempt.plan
    guesses = [
        replace(plan, sites=sites, steps=frozenset())
        for sites in (blamed_sites(attempts, attempt), plan.sites)
    ]
    if found := _first_passing(attempts, [guess for guess in guesses if guess != plan]):
        yield (attempt := found)
    needed: set[object] = set()
    while True:
        plan = attempt.plan
        for less in plan.with_less():
            dropped = (plan.steps - less.steps, (plan.sites or frozenset()) - (less.sites or frozenset()))
            if dropped not in needed and (found := _first_passing(attempts, [less])):
                yield (attempt := found)
                break
            needed.add(dropped)
        else:
            return


def _first_passing(attempts: Attempts, plans: Sequence[Plan]) -> Attempt | None:
    return next((attempt for attempt in map(attempts, plans) if attempt.passed), None)


def _other_shapes(attempts: Attempts, best: Attempt) -> list[Shape]:
    """A shape without coincidences, and one of those that fail: the branch taken there may suit the others too."""
    signature = attempts.signature
    shapes = [
        best_export_shape(signature, points)
        for points in (best.failing, attempts.domain().points(_MOST_LISTED_SHAPES))
        if points
    ]
    return [shape for shape in dict.fromkeys(shapes) if dict(shape) != signature.example]
