"""The plans that need one export: swaps, symbolic sizes, patches and other export shapes, cheapest first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from everyshape.exporters import EXPORTERS
from everyshape.protocol.repair import CONTROL_FLOW, SLOWER_SWAPS
from everyshape.repair.attempts import Attempt, Attempts
from everyshape.repair.plan import (
    DECLARE_SHAPES,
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


class Rewriter:
    """The attempts under one exporter that need one export. The caller stops at one that passes."""

    def __init__(self, attempts: Attempts, exporter: str) -> None:
        self._attempts, self._exporter = attempts, exporter
        self._best: Attempt | None = None
        self._bare = Plan(exporter)
        if attempts.original.has_old_axes and not EXPORTERS[exporter].traces:
            self._bare = Plan(exporter, steps=frozenset({DECLARE_SHAPES}))

    @property
    def best(self) -> Attempt:
        return self._best or self._attempts(self._bare)

    def all_at_once(self) -> Iterator[Attempt]:
        """The export as it is, then with every swap and symbolic size, and then with those at the blamed line."""
        yield self._try(self._bare)
        yield (everything := self._try(self._everything()))
        yield self._try(replace(everything.plan, sites=blamed_sites(self._attempts, everything)))

    def control_flow(self) -> Iterator[Attempt]:
        """The same with branches and loops. A static one may not survive that, so then with fewer of them."""
        attempt = self._attempts(everything := replace(self._everything(), has_flow=True))
        sites = attempt.plan.sites or frozenset()
        flows = frozenset(site for site in sites if site.name in CONTROL_FLOW)
        if not flows:
            return
        yield self._try(attempt.plan)
        blamed = {site.function for site in blamed_sites(self._attempts, attempt)}
        choices = [sites - {site for site in flows if site.function not in blamed}]
        choices += [frozenset(site for site in sites if site.remedy != "Swap")]
        choices += [sites - {site} for site in sorted(flows)[:_MOST_KINDS]]
        yield from (self._try(replace(attempt.plan, sites=each)) for each in choices if each & flows)
        for shape in _other_shapes(self._attempts, attempt):
            yield self._attempts(replace(everything, at=shape))

    def one_kind_at_a_time(self) -> Iterator[Attempt]:
        """One change that does harm can spoil the rest."""
        everything = self._attempts(self._everything()).plan
        sites = everything.sites or frozenset()
        yield self._try(
            replace(
                everything, sites=frozenset(s._replace(name=SLOWER_SWAPS.get(s.name, s.name)) for s in sites)
            )
        )
        kinds = kinds_of(sites)[:_MOST_KINDS]
        yield from (self._try(replace(everything, sites=sites - kind)) for kind in kinds if len(kinds) > 1)
        # If nothing has beaten the plain export, add one kind at a time, and keep each that helps.
        for kind in kinds if self.best.plan == self._bare else ():
            yield self._try(replace(everything, sites=kind | (self.best.plan.sites or frozenset())))

    def unoptimised(self) -> Iterator[Attempt]:
        yield self._attempts(replace(self.best.plan, steps=self._everything().steps | {UNOPTIMIZED}))

    def other_shapes(self) -> Iterator[Attempt]:
        best, everything = self.best, self._everything()
        # Another shape may meet other sites.
        is_everything = best.plan == self._attempts(everything).plan
        for shape in _other_shapes(self._attempts, best):
            yield self._attempts(replace(everything if is_everything else best.plan, at=shape))

    def _everything(self) -> Plan:
        steps, refused = (
            self._bare.steps | {FORGET_SHAPES, TRIM_INPUTS},
            [self._attempts.finding, self._attempts(self._bare).result],
        )
        if any(result.is_too_new for result in refused):
            steps |= {LOWER_IR}
        # A runtime reports only its first reason to refuse a graph, which may hide a clash of names.
        if any(result.stage == "load" for result in refused):
            steps |= {NAME_LAST}
        return Plan(self._exporter, None, steps)

    def _try(self, plan: Plan) -> Attempt:
        attempt = self._attempts(plan)
        is_everything = plan.sites is None
        if (
            self._best is None
            or attempt.score > self._best.score
            or (is_everything and attempt.score == self._best.score)
        ):
            self._best = attempt
        return attempt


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
        replace(plan, sites=sites, steps=plan.steps & {DECLARE_SHAPES})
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
