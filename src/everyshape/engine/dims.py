"""Hold a graph to its dims: those that were asked of its export, and those that it declares for its outputs."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from everyshape.engine.binding import Binding
from everyshape.protocol.exporter import AxisRange
from everyshape.protocol.graph import Artifact
from everyshape.protocol.runtime import GraphOutputs
from everyshape.protocol.tensor import Tensors
from everyshape.search.trials import Outcome
from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression, bounds
from everyshape.spec.signature import Signature
from everyshape.spec.trees import output_label

# The aspect of a mismatch with the graph's own declaration starts with this.
DECLARED = "declared"


@dataclass
class DimReport:
    """What became of the declared dims in a graph: each input's dims there, and a note on each that changed."""

    declared: dict[str, list[int | str | None]]
    notes: list[str] = field(default_factory=list)
    # Sizes of each dim beside which to search.
    bounds: dict[str, list[int]] = field(default_factory=dict)


def compare_dims(
    signature: Signature, graph: Artifact, binding: Binding, ranges: Sequence[AxisRange] | None
) -> DimReport:
    """`ranges` are the exporter's own; without them the graph's metadata is read."""
    report = DimReport({ours: graph.inputs[theirs].dims or [] for theirs, ours in binding.inputs.items()})
    axes = list(_dynamic_axes(signature, report))
    for _, _, axis, dim in axes:
        if isinstance(dim, int):
            report.notes.append(f"{axis.text} became fixed at {dim}")
            _search_beside(report, axis, dim)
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
            _search_beside(report, axis, low)
            _search_beside(report, axis, high)
    report.notes = list(dict.fromkeys(report.notes))
    return report


_Axis = tuple[str, int, Expression, int | str | None]


def _dynamic_axes(signature: Signature, report: DimReport) -> Iterator[_Axis]:
    for ours, dims in report.declared.items():
        for index, (axis, dim) in enumerate(zip(signature.inputs[ours].shape, dims, strict=False)):
            if not axis.names.isdisjoint(signature.domain.dynamic):
                yield ours, index, axis, dim


def _mentions(expression: str, name: str) -> bool:
    try:
        return name in Expression(expression).names
    except InputError:
        return False


def _ranges_in_metadata(graph: Artifact, axes: Sequence[_Axis]) -> Iterator[AxisRange]:
    """The ranges in the metadata, which keeps torch's own symbols, in the order of the dims named later."""
    symbolic = list(dict.fromkeys(dim for _, _, _, dim in axes if isinstance(dim, str)))
    spans = {symbol: span for symbol, span in graph.bounds.items() if not symbol.startswith("u")}
    if len(spans) == len(symbolic) and not set(symbolic) <= set(spans):
        spans = dict(zip(symbolic, spans.values(), strict=True))
    for name, index, _, dim in axes:
        if dim in spans:
            yield AxisRange(name, index, *spans[dim])


def _search_beside(report: DimReport, axis: Expression, size: int) -> None:
    if linear := axis.linear():
        name, slope, offset = linear
        report.bounds.setdefault(name, []).append((size - offset) // slope)


def broken_declaration(graph: Artifact, fed: Tensors, got: GraphOutputs) -> Outcome | None:
    """Compilers and bindings rely on the declared shapes of outputs.

    A name that no input has, or that two have at different sizes, may stand for any size.
    """
    seen: dict[str, set[int]] = {}
    for name, (_, dims) in graph.inputs.items():
        for dim, size in zip(dims or (), fed[name].array.shape, strict=False):
            seen.setdefault(str(dim), set()).add(size)
    sizes = {name: min(own) for name, own in seen.items() if len(own) == 1 and name != "None"}
    for name, leaves in zip(graph.outputs, got, strict=False):
        dims = graph.output_dims.get(name)
        if dims is None or len(leaves) != 1:
            continue
        shape, claimed = leaves[0].array.shape, [_size(dim, sizes) for dim in dims]
        if len(shape) != len(dims) or any(
            c not in (None, size) for c, size in zip(claimed, shape, strict=True)
        ):
            declared = ", ".join("?" if dim is None else str(dim) for dim in dims)
            message = f"{output_label(name)} has shape {shape}; the graph declares [{declared}]"
            return Outcome("mismatch", message, aspect=f"{DECLARED} {name}")
    return None


def _size(dim: int | str | None, sizes: dict[str, int]) -> int | None:
    if not isinstance(dim, str) or dim in sizes:
        return sizes[dim] if isinstance(dim, str) else dim
    with contextlib.suppress(InputError, KeyError, ZeroDivisionError):
        return Expression(dim)(sizes)
    return None
