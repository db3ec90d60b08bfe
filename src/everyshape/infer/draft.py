"""What is known of a model's inputs before anything has run, and the flags that override it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from everyshape.protocol.example import Dynamic, Example
from everyshape.protocol.graph import Artifact
from everyshape.spec.errors import InputError, hint
from everyshape.spec.tensors import ITEM_BYTES, TensorSpec, parse_tensor
from everyshape.spec.trees import is_within

# The names that exporters make up for a size, which say nothing to a person.
_MADE_UP = re.compile(r"[su]\d+|unk__\d+|.*_dynamic_axes_\d+|None|.*_dim_\d+")

Role = Literal["mask", "padding", "positions", "lengths", "cache", "data"]
# An axis of an input.
Place = tuple[str, int]


@dataclass
class Axis:
    """One axis: its `size` in the example, where there is one, and what was declared if it is `dynamic`."""

    size: int | None
    dynamic: Dynamic | None = None


class Structure(NamedTuple):
    """The `traits` of an input's values. With a `bound`, they end `offset` from the size of that axis.

    They then start at `low`, or are all at their end where that is None.
    """

    traits: tuple[str, ...] = ()
    low: int | None = 0
    bound: Place | None = None
    offset: int = 0


@dataclass
class Leaf:
    """One input. `aliases` are a graph's names for it, and `given` a spec of the user's, which is final.

    `tokens` is the axis that a mask or lengths are about, or along which a cache grows, once an experiment has shown
    that. `equals` has the numbers that the input is tested for being.
    """

    dtype: str
    axes: list[Axis]
    example: Any = None
    aliases: list[str] = field(default_factory=list)
    given: TensorSpec | None = None
    role: Role = "data"
    tokens: Place | None = None
    structure: Structure | None = None
    equals: list[float] = field(default_factory=list)


Draft = dict[str, Leaf]


def example_shapes(draft: Draft) -> dict[str, list[int]]:
    return {path: [axis.size or 0 for axis in leaf.axes] for path, leaf in draft.items()}


def from_example(example: Example) -> Draft:
    """Where nothing was declared, any axis may be dynamic."""
    draft = {}
    for path, tensor in example.tensors.items():
        anything = dict.fromkeys(range(tensor.array.ndim), Dynamic(optional=True))
        declared = anything if example.dynamic is None else example.dynamic.get(path, {})
        axes = [Axis(size, declared.get(index)) for index, size in enumerate(tensor.array.shape)]
        draft[path] = Leaf(tensor.dtype, axes, tensor.array)
    return draft


def from_graph(graph: Artifact, paths: Mapping[str, str], overridden: Mapping[str, str]) -> Draft:
    """`paths` has ours for each input of the graph. Raises InputError for one that must be described and is not."""
    draft = {}
    for name, path in paths.items():
        dtype, dims = graph.inputs[name]
        if dtype not in ITEM_BYTES:
            kind = "no tensor" if dtype == "undefined" else f"of {dtype}"
            raise InputError(
                f"the graph's input {name} is {kind}, and only tensors of {', '.join(ITEM_BYTES)} can be drawn"
            )
        if dims is None and not {name, path} & overridden.keys():
            raise InputError(
                f"the graph declares no shape for {name}: give one, like --input '{path}={dtype}[b,t]'"
            )
        draft[path] = Leaf(
            dtype, [_axis_of(dim) for dim in dims or ()], aliases=[name], equals=_equals(graph, name)
        )
    return draft


def settle_by_export(
    draft: Draft, graph: Artifact, paths: Mapping[str, str], takes_axes: bool = True
) -> None:
    """Take from an exported graph what its call left open, or declared in a way that was not read."""
    for name, path in paths.items():
        leaf = draft[path]
        leaf.aliases.append(name)
        leaf.equals += _equals(graph, name)
        for axis, dim in zip(leaf.axes, graph.inputs[name].dims or (), strict=False):
            if takes_axes and (axis.dynamic is None or axis.dynamic.optional):
                declared, bounds = _axis_of(dim).dynamic, axis.dynamic or Dynamic()
                axis.dynamic = declared and declared._replace(low=bounds.low, high=bounds.high, optional=True)


def narrow_to(draft: Draft, graph: Artifact, paths: Mapping[str, str]) -> list[str]:
    """Fix each axis that a file has fixed, which its maker may have meant. Gives those that were dynamic."""
    fixed: dict[str, int] = {}
    for name, path in paths.items():
        draft[path].aliases.append(name)
        draft[path].equals += _equals(graph, name)
        for index, (axis, dim) in enumerate(
            zip(draft[path].axes, graph.inputs[name].dims or (), strict=False)
        ):
            if isinstance(dim, int) and axis.dynamic:
                if not axis.dynamic.optional:
                    fixed[axis.dynamic.name or f"axis {index} of {name}"] = dim
                axis.size, axis.dynamic = dim, None
    for axis in (axis for leaf in draft.values() for axis in leaf.axes):
        if axis.dynamic and axis.dynamic.name in fixed:
            axis.size, axis.dynamic = fixed[axis.dynamic.name], None
    return [f"{name}={size}" for name, size in fixed.items()]


def override(draft: Draft, inputs: Mapping[str, str]) -> None:
    """Apply `--input`. Its name may be a container's, or have a * in it. An empty draft takes any name."""
    is_open = not draft
    for pattern, text in inputs.items():
        try:
            spec = parse_tensor(text)
        except InputError as error:
            raise InputError(f"input {pattern!r}: {error}") from None
        paths = (
            [pattern]
            if is_open
            else [p for p, leaf in draft.items() if _matches(pattern, [p, *leaf.aliases])]
        )
        if not paths:
            raise InputError(
                f"--input names {pattern!r}, which the model does not take: {hint(pattern, draft)}"
            )
        for path in paths:
            old = draft.get(path)
            alike = old if old and len(old.axes) == len(spec.shape) else None
            sizes = [axis.size for axis in alike.axes] if alike else [None] * len(spec.shape)
            axes = [
                Axis(size, Dynamic(axis.text)) if axis.names else Axis(axis({}))
                for size, axis in zip(sizes, spec.shape, strict=True)
            ]
            for axis, before in zip(axes, alike.axes if alike else (), strict=False):
                if axis.dynamic and before.dynamic and axis.dynamic.name == before.dynamic.name:
                    axis.dynamic = before.dynamic
            example = alike.example if alike and alike.dtype == spec.dtype else None
            draft[path] = Leaf(spec.dtype, axes, example, old.aliases if old else [], spec)


def _equals(graph: Artifact, name: str) -> list[float]:
    return [each.bound for each in graph.compared.get(name, ()) if each.is_equality]


def _matches(pattern: str, names: Sequence[str]) -> bool:
    wildcard = re.compile(".*".join(map(re.escape, pattern.split("*"))))
    return any(is_within(name, pattern) or wildcard.fullmatch(name) for name in names)


def _axis_of(dim: int | str | None) -> Axis:
    if isinstance(dim, int):
        return Axis(dim)
    is_meant = dim and not _MADE_UP.fullmatch(dim) and not re.search(r"\b[su]\d+\b", dim)
    return Axis(None, Dynamic(dim if is_meant else None))
