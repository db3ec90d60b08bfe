"""Compare the dims that were declared with the ones that came out of the export."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression
from everyshape.spec.intervals import bounds
from everyshape.spec.signature import Signature


@dataclass
class DimReport:
    notes: list[str] = field(default_factory=list)
    # Sizes of each dim beside which to search.
    bounds: dict[str, list[int]] = field(default_factory=dict)


def match_inputs(signature: Signature, graph: Mapping[str, Any], given_by_user: bool) -> dict[str, str]:
    """Our name for each input that the graph declares. The TorchScript exporter drops unused inputs."""
    theirs, ours = list(graph["inputs"]), list(signature.inputs)
    if set(theirs) <= set(ours):
        names = {name: name for name in theirs}
    elif not given_by_user:
        # An input that is also an output, or clashes with another name, is given a suffix.
        stems = {name: max((n for n in ours if name.startswith(n)), key=len, default=None) for name in theirs}
        return {name: stem for name, stem in stems.items() if stem}
    elif len(theirs) == len(ours):
        unnamed = iter(name for name in ours if name not in theirs)
        names = {name: name if name in ours else next(unnamed) for name in theirs}
    else:
        raise InputError(
            f"the graph takes {', '.join(theirs)}, not {', '.join(ours)}: give one input for each"
        )
    for name, ours_name in names.items() if given_by_user else ():
        declared, tensor = graph["inputs"][name], signature.inputs[ours_name]
        dims = declared["dims"]
        if declared["dtype"] != tensor.dtype or (dims is not None and len(dims) != len(tensor.shape)):
            raise InputError(
                f"the graph takes {name} as {declared['dtype']}{dims or ''}, not {tensor.text}: correct that input"
            )
    return names


def compare_dims(
    signature: Signature, graph: Mapping[str, Any], names: Mapping[str, str], ranges: Sequence[Any] | None
) -> DimReport:
    """`ranges` are the exporter's own, as (input, axis, low, high); without them the graph's metadata is read."""
    report = DimReport()
    axes = list(_dynamic_axes(signature, graph, names))
    for _, _, axis, dim in axes:
        if isinstance(dim, int):
            report.notes.append(f"{axis.text} became fixed at {dim}")
            _aim(report, axis, dim)
    for (_, _, a, a_dim), (_, _, b, b_dim) in itertools.combinations(axes, 2):
        if isinstance(a_dim, str) and isinstance(b_dim, str) and a.names.isdisjoint(b.names):
            if a_dim == b_dim:
                report.notes.append(f"{a.text} and {b.text} were tied together")
            elif _mentions(a_dim, b_dim) or _mentions(b_dim, a_dim):
                report.notes.append(f"{a.text} and {b.text} were tied together, as {a_dim} and {b_dim}")
    for name, index, low, high in _ranges_in_metadata(graph, axes) if ranges is None else ranges:
        axis = signature.inputs[name].shape[index]
        lowest, highest = bounds(axis.tree, signature.domain.ranges)
        # torch assumes of every dim without a declared range that it is not 0 or 1.
        low = lowest if low <= 2 and high is None else max(low, lowest)
        high = highest if high is None else min(high, highest)
        if (low, high) != (lowest, highest):
            report.notes.append(f"{axis.text} was narrowed from {lowest}..{highest} to {low}..{high}")
            _aim(report, axis, low)
            _aim(report, axis, high)
    report.notes = list(dict.fromkeys(report.notes))
    return report


_Axis = tuple[str, int, Expression, int | str | None]


def _dynamic_axes(
    signature: Signature, graph: Mapping[str, Any], names: Mapping[str, str]
) -> Iterator[_Axis]:
    for theirs, ours in names.items():
        dims = graph["inputs"][theirs]["dims"] or []
        for index, (axis, dim) in enumerate(zip(signature.inputs[ours].shape, dims, strict=False)):
            if not axis.names.isdisjoint(signature.domain.dynamic):
                yield ours, index, axis, dim


def _mentions(expression: str, name: str) -> bool:
    try:
        return name in Expression(expression).names
    except InputError:
        return False


def _ranges_in_metadata(
    graph: Mapping[str, Any], axes: Sequence[_Axis]
) -> Iterator[tuple[str, int, int, int | None]]:
    """The metadata keeps torch's own symbols, in the order of the dims that were later given names."""
    symbolic = list(dict.fromkeys(dim for _, _, _, dim in axes if isinstance(dim, str)))
    spans = {symbol: (low, high) for symbol, low, high in graph["bounds"] if not symbol.startswith("u")}
    if len(spans) == len(symbolic) and not set(symbolic) <= set(spans):
        spans = dict(zip(symbolic, spans.values(), strict=True))
    for name, index, _, dim in axes:
        if dim in spans:
            yield name, index, *spans[dim]


def _aim(report: DimReport, axis: Expression, size: int) -> None:
    if linear := axis.linear():
        name, slope, offset = linear
        report.bounds.setdefault(name, []).append((size - offset) // slope)
