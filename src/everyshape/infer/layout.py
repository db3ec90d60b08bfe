"""Name the dynamic axes of a draft, and tie those that their names or their roles tie."""

import collections
import contextlib
import keyword
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from everyshape.infer.draft import Axis, Draft, Place
from everyshape.infer.roles import cache_axis, token_axis
from everyshape.protocol.example import Dynamic
from everyshape.results.result import Assumption
from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression, Sizes
from everyshape.spec.names import as_path

# So many like tensors, such as one for each layer, are too many to give each its own dims from the start.
_LARGE_FAMILY = 5


class Period(NamedTuple):
    """Every `length` sizes from the example's, a size is taken, with so many `below` it and `above` it."""

    length: int
    below: int = 0
    above: int = 0


@dataclass
class Layout:
    """An expression for each axis, and for each dim its size in the `example` and what was `declared` of it.

    A dim in `periods` takes only some sizes in each period. One in `locked` is never replaced. The axes of one in
    `guessed` were tied for their likeness alone, and no experiment has yet borne that out.
    """

    axes: dict[str, list[str]]
    example: dict[str, int] = field(default_factory=dict)
    declared: dict[str, Dynamic] = field(default_factory=dict)
    periods: dict[str, Period] = field(default_factory=dict)
    guessed: set[str] = field(default_factory=set)
    locked: set[str] = field(default_factory=set)
    # The ground of each dim that was fixed, or replaced by others.
    assumptions: list[Assumption] = field(default_factory=list)

    def shapes(self, sizes: Sizes) -> dict[str, list[int]]:
        point = {**self.example, **sizes}
        known = {
            text: Expression(text)(point) for text in {text for own in self.axes.values() for text in own}
        }
        return {path: [known[text] for text in own] for path, own in self.axes.items()}

    def places(self, dim: str) -> list[Place]:
        return [
            (path, index) for path, own in self.axes.items() for index, text in enumerate(own) if text == dim
        ]

    def replace(self, dim: str, text: str) -> None:
        """Put an expression in the other dims wherever this one stood."""
        inner = text if re.fullmatch(r"\w+", text) else f"({text})"
        for own in self.axes.values():
            own[:] = [text if old == dim else re.sub(rf"\b{dim}\b", inner, old) for old in own]
        for table in (self.example, self.declared, self.periods):
            table.pop(dim, None)

    def step(self, dim: str) -> int:
        return self.periods[dim].length if dim in self.periods else 1

    def add(self, wanted: str, size: int, declared: Dynamic) -> str:
        """A new dim, under a name that is free."""
        name = next(name for name in _variants(wanted) if name not in self.example)
        self.example[name], self.declared[name] = size, declared
        return name


def lay_out(draft: Draft) -> Layout:
    """Every axis of the draft must have its size."""
    layout = Layout({path: [str(axis.size) for axis in leaf.axes] for path, leaf in draft.items()})
    dynamic = [
        (path, index, axis)
        for path, leaf in draft.items()
        for index, axis in enumerate(leaf.axes)
        if axis.dynamic
    ]
    known: dict[object, str] = {}
    families = collections.Counter(_family(*each) for each in dynamic)
    # The user's own names come first, so that they stay as they are, and expressions after the names in them.
    for path, index, axis in sorted(
        dynamic, key=lambda each: (_is_compound(each[2]), not draft[each[0]].given)
    ):
        assert axis.dynamic is not None
        assert axis.size is not None
        label, given = axis.dynamic.name, draft[path].given
        text = _as_expression(layout, axis, bool(given)) if _is_compound(axis) else None
        if text is None:
            family = _family(path, index, axis)
            is_one_of_many = families[family] >= _LARGE_FAMILY or draft[path].role == "cache"
            key: object = (label, axis.size)
            if label is None:
                key = family if is_one_of_many else (path, index, None)
            if given and label in layout.example:
                known[key] = label
            if key not in known:
                wanted = _plain_name(label) if label else _name_for(draft, path, index)
                known[key] = layout.add(wanted, axis.size, axis.dynamic)
            elif label is None:
                layout.guessed.add(known[key])
            text = known[key]
        layout.axes[path][index] = text
        layout.locked |= Expression(text).names if given or not text.isidentifier() else set()
    for path, leaf in draft.items():
        if leaf.role in ("mask", "padding", "positions", "lengths") and not leaf.given:
            _tie_to_tokens(layout, draft, path)
    return layout


def _family(path: str, index: int, axis: Axis) -> tuple[str, int, int | None]:
    """What the axes of one size in each layer's tensors share."""
    return re.sub(r"\d+|keys?|values?", "", path), index, axis.size


def expression_in(label: str | None) -> Expression | None:
    with contextlib.suppress(InputError):
        expression = Expression(label or "")
        return expression if expression.names and not expression.is_condition else None
    return None


def _is_compound(axis: Axis) -> bool:
    label = axis.dynamic and axis.dynamic.name
    # A hyphen in a name is more likely than a difference of two.
    return bool(label and not re.fullmatch(r"[\w-]+(?<!\d)|\w+", label) and expression_in(label))


def _as_expression(layout: Layout, axis: Axis, is_given: bool) -> str | None:
    """A name such as `past+new` or `14*k` as what it says, where the example bears that out."""
    assert axis.dynamic is not None
    assert axis.size is not None
    expression = Expression(str(axis.dynamic.name))
    for name in sorted(expression.names - layout.example.keys()):
        others = dict.fromkeys(expression.names, 1) | layout.example
        size = next(
            (n for n in range(4 * axis.size + 2) if _value(expression, {**others, name: n}) == axis.size),
            None,
        )
        if is_given or (size is not None and expression.linear()):
            layout.add(name, size or 1, axis.dynamic)
    is_true = expression.names <= layout.example.keys() and _value(expression, layout.example) == axis.size
    return "".join(expression.text.split()) if is_given or is_true else None


def _value(expression: Expression, sizes: Mapping[str, int]) -> int | None:
    with contextlib.suppress(ZeroDivisionError):
        return expression(sizes)
    return None


def _tie_to_tokens(layout: Layout, draft: Draft, path: str) -> None:
    """Models take a mask of another length without a word, so what they accept cannot show these ties."""
    own, tokens, cache = layout.axes[path], token_axis(draft, path), cache_axis(draft, path)
    if tokens is None:
        return
    role, new = draft[path].role, layout.axes[tokens[0]][tokens[1]]
    totals = [f"{layout.axes[cache[0]][cache[1]]}+{new}"] if cache and role in ("mask", "padding") else []
    wanted = {} if role == "lengths" else {len(own) - 1: [*totals, new]}
    if len(own) == 2 or role == "lengths":
        wanted[0] = [layout.axes[tokens[0]][0]]
    for index, texts in wanted.items():
        dim = own[index]
        if dim not in layout.example:
            continue
        for text in (text for text in texts if Expression(text)(layout.example) == layout.example[dim]):
            names = Expression(text).names
            is_shared = any(draft[other].role in ("data", "cache") for other, _ in layout.places(dim))
            if is_shared and text in totals:
                own[index] = text  # The example had an empty cache, and one name for both lengths.
            elif names and dim not in names and not is_shared and dim not in layout.locked:
                layout.assumptions.append(Assumption(fact=f"{dim} == {text}", ground="guess"))
                layout.replace(dim, text)
            layout.locked |= names if not text.isidentifier() else set()
            break


def _plain_name(label: str) -> str:
    name = label if label.isidentifier() else as_path(label)
    return f"{name}_size" if keyword.iskeyword(name) or name in ("min", "max") else name


def _name_for(draft: Draft, path: str, index: int) -> str:
    leaf = draft[path]
    role, rank = leaf.role, len(leaf.axes)
    if index == 0 and (rank > 1 or role == "lengths"):
        return "batch"
    if role == "cache":
        return "past"
    if (
        "float" in leaf.dtype
        and (rank == 4 or (rank == 3 and re.search(r"im(?:a?g|$)", path)))
        and index >= rank - 2
    ):
        return "height" if index == rank - 2 else "width"
    return "length" if index == min(1, rank - 1) and rank < 4 else f"{as_path(path)}_{index}"


def _variants(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}{number}" for number in range(2, 10**4))
