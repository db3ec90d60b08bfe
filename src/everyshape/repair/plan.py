"""A plan: an exporter, the remedies around it and the shapes to export at, as source and in words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from everyshape.protocol.repair import CONTROL_FLOW, Change
from everyshape.search.probe import Shape
from everyshape.sources.user_code import short_name
from everyshape.spec.domain import Domain, format_sizes
from everyshape.spec.signature import Signature

# The remedies that take no arguments, by their names in `everyshape.remedies`.
FORGET_SHAPES = "ForgetShapes"
TRIM_INPUTS = "TrimOmittedInputs"
LOWER_IR = "LowerIrVersion"
NAME_LAST = "NameLast"
UNOPTIMIZED = "Unoptimized"
# This one takes the inputs.
DECLARE_SHAPES = "DeclareShapes"
# Those that act on the export call. The others act on the finished graph.
_INNER_STEPS = (DECLARE_SHAPES, NAME_LAST, UNOPTIMIZED)
_STEPS = {
    LOWER_IR: "declared the oldest IR version that the opset allows",
    TRIM_INPUTS: "dropped the empty names of omitted inputs",
    FORGET_SHAPES: "took out the shapes that the exporter noted",
    DECLARE_SHAPES: "gave the export `dynamic_shapes`, which go by argument, in place of `dynamic_axes`",
    NAME_LAST: "renamed the inner values that had the name of an input or an output",
    UNOPTIMIZED: "exported without the exporter's optimiser",
}
_KEPT = {
    "If": "put both sides of a branch into the graph, as an If",
    "Loop": "put a loop into the graph, as a Loop",
    "branch": "put both sides of a branch that picks numbers into the graph",
    "script_if_tracing": "traced through a scripted function",
}
# Lines or conditions that a description lists, so that it stays about a line long.
_MOST_LISTED = 4

# Each dim moves from the example by a different multiple of these steps, to find sizes that all differ.
_STEPS_ASIDE = (0, 1, 2, 3)


class Site(NamedTuple):
    """One kind of change in one function of the model."""

    remedy: str
    name: str
    function: str


class RegionExport(NamedTuple):
    """One export for the shapes at which a `condition` holds, made `at` one of them."""

    condition: str
    at: Shape


@dataclass(frozen=True)
class Plan:
    """`sites` are the places to change, where None means all that are met. `steps` are remedies without arguments.

    The export is made `at` other sizes, or once for each of the `regions`, with the dims in `fixed` as constants.
    Where the `guard` does not hold, the graph raises.
    One that `stands_in` has the inputs and outputs of the user's file, and `constants` for any others that never vary.
    With `has_flow`, all the sites that are met include branches and loops.
    """

    exporter: str
    sites: frozenset[Site] | None = frozenset()
    steps: frozenset[str] = frozenset()
    at: Shape | None = None
    regions: tuple[RegionExport, ...] = ()
    fixed: tuple[str, ...] = ()
    guard: str | None = None
    stands_in: bool = False
    constants: tuple[tuple[str, object], ...] = ()
    has_flow: bool = False

    def with_less(self) -> Iterator["Plan"]:
        """The plans that lack one thing of this one: a step, the export shape, a kind of change, or a single site."""
        sites = self.sites or frozenset()
        yield from (replace(self, steps=self.steps - {step}) for step in sorted(self.steps))
        if self.at:
            yield replace(self, at=None)
        for kind in kinds_of(sites):
            yield replace(self, sites=sites - kind)
        yield from (replace(self, sites=sites - {site}) for site in sorted(sites))

    def outer_source(self) -> list[str]:
        """The remedies that act on the finished graph."""
        texts = [f"{step}()" for step in _STEPS if step in self.steps and step not in _INNER_STEPS]
        if self.guard:
            texts.append(f"Guard(inputs, {self.guard!r})")
        return texts

    def inner_source(self) -> list[str]:
        """The remedies that act on the export, outermost first."""
        texts = []
        for remedy in ("Swap", "KeepSymbolic", "Translate"):
            functions: dict[str, list[str]] = {}
            for site in sorted(site for site in self.sites or () if site.remedy == remedy):
                functions.setdefault(site.name, []).append(site.function)
            named = ", ".join(f"{name}={each!r}" for name, each in functions.items() if any(each))
            if functions or self.sites is None:
                has_flow = remedy == "KeepSymbolic" and (
                    self.has_flow or not functions.keys().isdisjoint(CONTROL_FLOW)
                )
                texts.append(f"{'KeepControlFlow' if has_flow else remedy}({named})")
        texts += [
            f"{step}({'inputs' if step == DECLARE_SHAPES else ''})"
            for step in _INNER_STEPS
            if step in self.steps
        ]
        if self.regions:
            arguments = [f"({region.condition!r}, {dict(region.at)!r})" for region in self.regions]
            if self.fixed:
                arguments.append(f"fixed={list(self.fixed)!r}")
            texts.append("Regions(inputs," + "".join(f"\n        {each}," for each in arguments) + "\n    )")
        elif self.at:
            texts.append(f"ExportAt(inputs, {format_sizes(dict(self.at))})")
        return texts

    def in_words(self, changes: Sequence[Change] = (), case_file: Path | None = None) -> list[str]:
        """What the plan does, with the lines at which it made its `changes`."""
        words = []
        if self.sites is None:
            words.append(
                "swapped and kept symbolic all that can be" + (", with If and Loop" if self.has_flow else "")
            )
        for remedy, name in dict.fromkeys(site[:2] for site in sorted(self.sites or ())):
            made = (c for c in changes if (c.remedy, c.name) == (remedy, name) and c.file)
            lines = list(dict.fromkeys(f"{short_name(c.file, case_file)}:{c.line}" for c in made))
            text = _change_in_words(remedy, name)
            if lines:
                text += f" at {', '.join(lines[:_MOST_LISTED])}"
            if len(lines) > _MOST_LISTED:
                text += f" and {len(lines) - _MOST_LISTED} more"
            words.append(text)
        words += [text for step, text in _STEPS.items() if step in self.steps]
        if len(self.regions) > 1:
            conditions = "; ".join(region.condition for region in self.regions[:-1][:_MOST_LISTED])
            rest = "..." if len(self.regions) > _MOST_LISTED + 1 else "the rest"
            words.append(f"joined {len(self.regions)} exports under If: {conditions}; {rest}")
        elif self.regions or self.at:
            words.append(f"exported at {format_sizes(dict(self.at or self.regions[0].at))}")
        if self.guard:
            words.append(f"made the graph raise unless {self.guard}")
        return words


def sites_of(changes: Sequence[Change]) -> frozenset[Site]:
    return frozenset(Site(change.remedy, change.name, change.function) for change in changes)


def kinds_of(sites: frozenset[Site]) -> list[frozenset[Site]]:
    """The sites, grouped by what they change."""
    return [frozenset(s for s in sites if s[:2] == kind) for kind in sorted({site[:2] for site in sites})]


def _change_in_words(remedy: str, name: str) -> str:
    if remedy == "Translate":
        return "translated // on sizes so that it rounds down"
    if remedy == "Swap":
        return f"swapped {name} for a workaround"
    return _KEPT.get(name, f"kept {name}() symbolic")


def best_export_shape(signature: Signature, points: Sequence[Mapping[str, int]]) -> Shape:
    """The point with the fewest sizes that an export would specialise on, and then the nearest to the example."""

    def rank(point: Mapping[str, int]) -> tuple[int, int]:
        distance = sum(abs(size - signature.example[name]) for name, size in point.items())
        return signature.coincidences(point), distance

    best = min(points, key=rank)
    return tuple((name, best[name]) for name in signature.domain.ranges)


def shape_in(signature: Signature, region: Domain) -> Shape | None:
    """A good shape to export at within a region of the domain, or None where none is found."""
    wanted = [
        {
            name: max(size, 2) + aside * (place + 1)
            for place, (name, size) in enumerate(signature.example.items())
        }
        for aside in _STEPS_ASIDE
    ]
    points = [point for point in map(region.nearest, wanted) if point is not None]
    return best_export_shape(signature, points) if points else None
