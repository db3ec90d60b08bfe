"""A plan: an exporter, the remedies around it and the shapes to export at, as source and in words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from everyshape.protocol.repair import Change
from everyshape.search.probe import Shape
from everyshape.sources.user_code import short_name
from everyshape.spec.domain import Domain, format_sizes
from everyshape.spec.signature import Signature

FORGET_SHAPES, TRIM_INPUTS, LOWER_IR, NAME_LAST, UNOPTIMIZED = (
    "ForgetShapes",
    "TrimOmittedInputs",
    "LowerIrVersion",
    "NameLast",
    "Unoptimized",
)
_INNER_STEPS = (NAME_LAST, UNOPTIMIZED)
_STEPS = {
    LOWER_IR: "declared the oldest IR version that the opset allows",
    TRIM_INPUTS: "dropped the empty names of omitted inputs",
    FORGET_SHAPES: "took out the shapes that the exporter noted",
    NAME_LAST: "renamed the inner values that had the name of an input or an output",
    UNOPTIMIZED: "exported without the exporter's optimiser",
}
_KEPT = {
    "branch": "put both sides of a branch that picks numbers into the graph",
    "script_if_tracing": "traced through a scripted function",
}
_MOST_LINES = 4

# How far from the example a size is looked for that coincides with nothing.
_STEPS_ASIDE = (0, 1, 2, 3)


class Site(NamedTuple):
    """One kind of change in one function of the model."""

    remedy: str
    name: str
    function: str


class Region(NamedTuple):
    """The shapes at which a `condition` holds, and the one of them to export `at`."""

    condition: str
    at: Shape


@dataclass(frozen=True)
class Plan:
    """`sites` are the places to change, where None means all that are met. `steps` are remedies without arguments.

    The export is made `at` other sizes, or once for each of the `regions`, with the dims in `fixed` as constants.
    Where the `guard` does not hold, the graph raises.
    One that `stands_in` has the inputs and outputs of the user's file.
    """

    exporter: str
    sites: frozenset[Site] | None = frozenset()
    steps: frozenset[str] = frozenset()
    at: Shape | None = None
    regions: tuple[Region, ...] = ()
    fixed: tuple[str, ...] = ()
    guard: str | None = None
    stands_in: bool = False

    def with_less(self) -> Iterator["Plan"]:
        """The plans that lack one part of this one: first the steps, then a kind of change, then a single site."""
        sites = self.sites or frozenset()
        yield from (replace(self, steps=self.steps - {step}) for step in sorted(self.steps))
        yield from [replace(self, at=None)] if self.at else ()
        for kind in kinds_of(sites):
            yield replace(self, sites=sites - kind)
        yield from (replace(self, sites=sites - {site}) for site in sorted(sites))

    def outer_source(self) -> list[str]:
        """The remedies that act on the finished graph."""
        guard = [f"Guard(inputs, {self.guard!r})"] if self.guard else []
        return [*(f"{step}()" for step in _STEPS if step in self.steps - {*_INNER_STEPS}), *guard]

    def inner_source(self) -> list[str]:
        """The remedies that act on the export, outermost first."""
        texts = []
        for remedy in ("Swap", "KeepSymbolic", "Translate"):
            functions: dict[str, list[str]] = {}
            for site in sorted(site for site in self.sites or () if site.remedy == remedy):
                functions.setdefault(site.name, []).append(site.function)
            named = ", ".join(f"{name}={each!r}" for name, each in functions.items() if any(each))
            texts += [f"{remedy}({named})"] if functions or self.sites is None else []
        texts += [f"{step}()" for step in _INNER_STEPS if step in self.steps]
        if self.regions:
            each = [f"({region.condition!r}, {dict(region.at)!r})" for region in self.regions]
            parts = [*each, *([f"fixed={list(self.fixed)!r}"] if self.fixed else [])]
            texts.append("Regions(inputs," + "".join(f"\n        {part}," for part in parts) + "\n    )")
        elif self.at:
            texts.append(f"ExportAt(inputs, {format_sizes(dict(self.at))})")
        return texts

    def in_words(self, changes: Sequence[Change] = (), case_file: Path | None = None) -> list[str]:
        """What the plan does, with the lines at which it made its `changes`."""
        words = ["swapped and kept symbolic all that can be"] if self.sites is None else []
        for remedy, name in dict.fromkeys(site[:2] for site in sorted(self.sites or ())):
            made = (c for c in changes if (c.remedy, c.name) == (remedy, name) and c.file)
            lines = list(dict.fromkeys(f"{short_name(c.file, case_file)}:{c.line}" for c in made))
            more = f" and {len(lines) - _MOST_LINES} more" * (len(lines) > _MOST_LINES)
            words.append(
                _told(remedy, name) + (f" at {', '.join(lines[:_MOST_LINES])}{more}" if lines else "")
            )
        words += [text for step, text in _STEPS.items() if step in self.steps]
        if len(self.regions) > 1:
            parts = "; ".join(region.condition for region in self.regions[:-1][:_MOST_LINES])
            rest = "; ..." if len(self.regions) > _MOST_LINES + 1 else "; the rest"
            words.append(f"joined {len(self.regions)} exports under If: {parts}{rest}")
        elif self.regions or self.at:
            words.append(f"exported at {format_sizes(dict(self.at or self.regions[0].at))}")
        return words + ([f"made the graph raise unless {self.guard}"] if self.guard else [])


def sites_of(changes: Sequence[Change]) -> frozenset[Site]:
    return frozenset(Site(change.remedy, change.name, change.function) for change in changes)


def kinds_of(sites: frozenset[Site]) -> list[frozenset[Site]]:
    """The sites, grouped by what they change."""
    return [frozenset(s for s in sites if s[:2] == kind) for kind in sorted({site[:2] for site in sites})]


def _told(remedy: str, name: str) -> str:
    if remedy == "Translate":
        return "translated // on sizes so that it rounds down"
    return (
        f"swapped {name} for a workaround" if remedy == "Swap" else _KEPT.get(name, f"kept {name}() symbolic")
    )


def telling_shape(signature: Signature, points: Sequence[Mapping[str, int]]) -> Shape:
    """The point with the fewest sizes that are 0, 1 or each other's, on which an export specialises."""

    def rank(point: Mapping[str, int]) -> tuple[int, int]:
        sizes = [point[name] for name in signature.domain.dynamic]
        clashes = 2 * sum(size < 2 for size in sizes) + len(sizes) - len(set(sizes))
        return clashes, sum(abs(size - signature.example[name]) for name, size in point.items())

    best = min(points, key=rank)
    return tuple((name, best[name]) for name in signature.domain.ranges)


def shape_in(signature: Signature, part: Domain) -> Shape | None:
    """A telling shape in a part of the domain, or None where none is found."""
    wanted = [
        {
            name: max(size, 2) + aside * (place + 1)
            for place, (name, size) in enumerate(signature.example.items())
        }
        for aside in _STEPS_ASIDE
    ]
    points = [point for point in map(part.nearest, wanted) if point is not None]
    return telling_shape(signature, points) if points else None
