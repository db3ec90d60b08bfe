"""Lines through a domain, along which one dim grows, or all do; and bisection on them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from everyshape.spec.domain import Domain
from everyshape.spec.expression import Expression

Point = dict[str, int]

# Enough for a few dims of 31 bits. A condition that needs more has no point that is easy to reach.
_SOLVER_STEPS = 400


@dataclass(frozen=True)
class Line:
    """The points of a `domain` that differ from `base` in the dim `lead`. The dims that `follow` grow in proportion."""

    domain: Domain
    base: Mapping[str, int]
    lead: str
    follow: Collection[str] = ()

    def at(
        self, size: int, span: tuple[int, int] | None = None, where: Sequence[Expression] = ()
    ) -> Point | None:
        """The point whose lead is nearest to `size`, within a `span`. Other dims move only where they must."""
        low, high = self.domain.ranges[self.lead]
        low, high = max(low, span[0] if span else low), min(high, span[1] if span else high)
        if low > high:
            return None
        wanted = {**self.base, self.lead: min(max(size, low), high)}
        for name in self.follow:
            scaled = self.base[name] * wanted[self.lead] // max(self.base[self.lead], 1)
            wanted[name] = min(max(scaled, self.domain.lowest[name]), self.domain.highest[name])
        moving = {self.lead, *self.follow}
        tied = {name for rule in self.domain.conditions if rule.names & moving for name in rule.names}
        # The solver settles the dims in their order, so the lead comes first.
        ranges = {self.lead: (low, high)}
        for name, own in self.domain.ranges.items():
            ranges.setdefault(name, own if name in tied else (wanted[name], wanted[name]))
        found = Domain(ranges, [*self.domain.conditions, *where], _SOLVER_STEPS).nearest(wanted)
        return found and {name: found[name] for name in self.domain.ranges}

    def from_size(self, size: int) -> Point | None:
        """The first point whose lead is at least `size`, or else the last of all."""
        return self.at(size, (size, 2 * size)) or self.at(size)

    def beside(self, point: Point, toward: int) -> Point | None:
        """The next point from this one toward a size, as far as that size."""
        size = point[self.lead]
        if toward < size:
            return self.at(size - 1, (toward, size - 1))
        return self.at(size + 1, (size + 1, toward))

    def first_where(self, condition: Expression, toward: int) -> Point | None:
        """The first point from the base toward a size at which a condition holds."""
        start = self.base[self.lead]
        if not self.follow:
            return self.at(
                start, (min(start, toward), max(start, toward)) if toward != start else (1, 0), [condition]
            )
        end = self.at(toward)
        return self.bisect(dict(self.base), end, condition.holds)[1] if end and condition.holds(end) else None

    def bisect(
        self, before: Point, after: Point, has_changed: Callable[[Point], bool], likely: Collection[int] = ()
    ) -> tuple[Point, Point]:
        """Two neighbours between these points, of which only the second has changed. `likely` sizes are tried first."""
        while True:
            low, high = sorted([before[self.lead], after[self.lead]])
            hinted = sorted(size for size in likely if low < size < high)
            # Far sizes cost more, so a wide span is split where the two ratios are equal.
            middle = round((max(low, 1) * high) ** 0.5) if high > 4 * low else (low + high) // 2
            point = self.at(hinted[len(hinted) // 2] if hinted else middle, (low + 1, high - 1))
            if point is None:
                return before, after
            likely = set(likely) - set(hinted[len(hinted) // 2 :][:1])
            before, after = (before, point) if has_changed(point) else (point, after)
