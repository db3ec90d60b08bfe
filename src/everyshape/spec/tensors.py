"""Tensor specs such as `float32[batch, 3, h, w]`, `int64[b, n]:0..30521` and `mask[b, past+n]`."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

from everyshape.spec.errors import InputError, hint
from everyshape.spec.expression import MAX_LENGTH, Expression, Sizes

# More axes than real inputs have, and within numpy's limit of 32.
MAX_RANK = 16
ITEM_BYTES = {
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "int8": 1,
    "uint8": 1,
    "int16": 2,
    "uint16": 2,
    "int32": 4,
    "uint32": 4,
    "int64": 8,
    "uint64": 8,
    "bool": 1,
}
_ALIASES = {
    **dict.fromkeys(["float", "fp32", "f32", "single"], "float32"),
    **dict.fromkeys(["half", "fp16", "f16"], "float16"),
    **dict.fromkeys(["double", "fp64", "f64"], "float64"),
    **dict.fromkeys(["long", "i64"], "int64"),
    **dict.fromkeys(["int", "i32"], "int32"),
    **dict.fromkeys(["byte", "u8"], "uint8"),
    **{f"u{bits}": f"uint{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "short": "int16",
    "boolean": "bool",
}
# Dtypes that torch or ONNX has, and that no spec describes.
_UNDRAWN = re.compile(r"str(ing)?|complex\d*|c(float|double)|(float|fp)[48](\D\w*)?|u?int[24]|qu?int\d+")
_TENSOR = re.compile(r"\s*((?:\w+\s+)*?)([\w.]+)\s*\[([^\[\]]*)\]\s*(?::(.*))?", re.DOTALL)
# Small enough to be a valid index into almost any table.
_DEFAULT_INTEGERS = "0..3"
# The inputs whose contents have a structure, and the dtype of each unless it is spelled like `mask.bool`.
_STRUCTURED = {"mask": "int64", "padding": "bool", "positions": "int64"}
ROW_KINDS = ("full", "right", "left", "empty")
# Words before a dtype, which docs/inputs.md explains.
TRAITS = ("ascending", "descending", "unique", "has_low", "has_high", "groups", "parts", "boxes", "example")
_INTEGER_TRAITS = frozenset({"has_low", "has_high", "groups", "parts"})
# A row that is empty only as an extreme value.
RARELY_EMPTY = "(empty)"


@dataclass(frozen=True)
class TensorSpec:
    """One input as it is declared: its dtype, an expression for each axis, and the range of its values."""

    text: str
    dtype: str
    shape: tuple[Expression, ...]
    is_mask: bool = False
    integers: tuple[Expression, Expression] | None = None
    floats: tuple[float, float] | None = None
    # Whether the range of its values was given, as against the default one.
    has_range: bool = False
    # For a mask: the kinds of row that occur, and whether it is true at the padding and not at the tokens.
    rows: tuple[str, ...] = ROW_KINDS
    marks_padding: bool = False
    # For positions, which count up along the last axis: the first.
    first: Expression | None = None
    traits: tuple[str, ...] = ()
    # The only values that occur, where they were listed. A single number is mostly the first.
    choices: tuple[int, ...] = ()

    @property
    def names(self) -> frozenset[str]:
        expressions = [*self.shape, *(self.integers or ())]
        if self.first:
            expressions.append(self.first)
        return frozenset(name for expression in expressions for name in expression.names)

    @property
    def is_structured(self) -> bool:
        return self.is_mask or self.first is not None

    @property
    def conditions(self) -> list[str]:
        """What the sizes must meet for there to be such values."""
        if not self.integers:
            return []
        low, high = (f"({end.text})" for end in self.integers)
        if "parts" in self.traits:
            return [f"({self.shape[0].text}) * {' * '.join([low] * min(len(self.shape), 2))} <= {high}"]
        if "unique" in self.traits and self.has_range:
            return [f"({self.shape[-1].text}) <= {high} - {low} + 1"]
        return [f"{low} <= {high}"]

    def shape_at(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(axis(sizes) for axis in self.shape)

    def bytes_at(self, sizes: Sizes) -> int:
        return math.prod(self.shape_at(sizes)) * ITEM_BYTES[self.dtype]


def parse_tensor(text: object) -> TensorSpec:
    if isinstance(text, str) and len(text) > MAX_LENGTH:
        raise InputError(f"a tensor spec may have {MAX_LENGTH} characters; this has {len(text)}")
    match = _TENSOR.fullmatch(text) if isinstance(text, str) else None
    if not match:
        raise InputError(f"cannot read the tensor spec {text!r}: write it like 'float32[batch, 3, h, w]'")
    tensor = _parse_parts(match[0].strip(), match[2], match[3], match[4])
    traits = tuple(match[1].split())
    for trait in traits:
        if trait not in TRAITS:
            raise InputError(f"unknown word {trait!r} before the dtype: {hint(trait, TRAITS)}")
        is_integers = tensor.integers and tensor.has_range
        if trait != "example" and (tensor.is_structured or not tensor.shape or tensor.dtype == "bool"):
            raise InputError(f"only numbers along an axis can be {trait}: remove that word")
        if trait in _INTEGER_TRAITS and not is_integers:
            raise InputError(f"{trait} needs integers with a range, like 'int64[n]:0..t'")
        if trait == "boxes" and tensor.shape[-1].text != "4":
            raise InputError("boxes need a last axis of 4, like 'boxes float32[n, 4]:0..640'")
    return replace(tensor, traits=traits)


def _parse_parts(spelled: str, name: str, axes: str, values: str | None) -> TensorSpec:
    word = re.sub(r"^(torch|np|numpy)\.", "", name.lower())
    kind, _, spelled_dtype = word.partition(".")
    if kind in _STRUCTURED:
        word = spelled_dtype or _STRUCTURED[kind]
    dtype = _ALIASES.get(word, word)
    if _UNDRAWN.fullmatch(dtype):
        raise InputError(f"values of {dtype} cannot be drawn: use one of {', '.join(ITEM_BYTES)}")
    if dtype not in ITEM_BYTES:
        raise InputError(f"unknown dtype {name!r}: {hint(word, [*ITEM_BYTES, *_STRUCTURED])}")
    shape = tuple(_size(axis) for axis in _split_axes(axes))
    if len(shape) > MAX_RANK:
        raise InputError(f"a tensor may have {MAX_RANK} axes; this has {len(shape)}")
    if kind in _STRUCTURED and not shape:
        verb = "count along" if kind == "positions" else "pad"
        raise InputError(f"a {kind} input needs an axis to {verb}: write it like '{kind}[batch, tokens]'")
    if kind == "positions":
        return TensorSpec(spelled, dtype, shape, first=_integer(values or "0"))
    if kind in _STRUCTURED:
        rows = ROW_KINDS if values is None else _row_kinds(values)
        return TensorSpec(spelled, dtype, shape, is_mask=True, rows=rows, marks_padding=kind == "padding")
    if dtype == "bool":
        if values is not None:
            raise InputError(f"{spelled!r} cannot have a range of values: remove ':{values}'")
        return TensorSpec(spelled, dtype, shape)
    if "float" in dtype:
        return TensorSpec(
            spelled,
            dtype,
            shape,
            floats=None if values is None else _float_range(values),
            has_range=values is not None,
        )
    if values and "|" in values:
        choices = _choices(values)
        ends = Expression(str(min(choices))), Expression(str(max(choices)))
        return TensorSpec(spelled, dtype, shape, integers=ends, has_range=True, choices=choices)
    low, high = _ends(_DEFAULT_INTEGERS if values is None else values)
    return TensorSpec(
        spelled, dtype, shape, integers=(_integer(low), _integer(high)), has_range=values is not None
    )


def _choices(values: str) -> tuple[int, ...]:
    try:
        return tuple(dict.fromkeys(int(word) for word in values.split("|")))
    except ValueError:
        raise InputError(f"cannot read the values {values!r}: write whole numbers, like 8000|16000") from None


def _row_kinds(text: str) -> tuple[str, ...]:
    kinds = re.split(r"\s*[+|]\s*", text.strip().lower())
    for kind in kinds:
        if kind not in (*ROW_KINDS, RARELY_EMPTY):
            raise InputError(
                f"a mask cannot have a range of values, and {kind!r:.40} is no kind of row: "
                f"join some of {', '.join(ROW_KINDS)} with +"
            )
    return tuple(dict.fromkeys(["full", *kinds]))


def _split_axes(text: str) -> list[str]:
    """Split at the commas outside parentheses. A trailing comma is allowed."""
    axes, depth = [""], 0
    for character in text:
        if character == "(":
            depth += 1
        elif character == ")":
            depth -= 1
        if character == "," and depth == 0:
            axes.append("")
        else:
            axes[-1] += character
    return axes if axes[-1].strip() else axes[:-1]


def _integer(text: str) -> Expression:
    expression = Expression(text)
    if expression.is_condition:
        raise InputError(f"{expression.text!r} is a condition where a number is needed: move it to `where`")
    return expression


def _size(text: str) -> Expression:
    if text.strip() in ("-1", "None", "?"):
        raise InputError(f"an axis cannot be {text.strip()}: give it a name such as 'batch', and a range")
    return _integer(text)


def _ends(values: str) -> tuple[str, str]:
    dashed = re.fullmatch(r"\s*([\d.]+)\s*-\s*([\d.]+)\s*", values)
    low, dots, high = values.partition("..")
    if dots:
        return low, high
    return (dashed[1], dashed[2]) if dashed else (values, values)


def _float_range(values: str) -> tuple[float, float]:
    try:
        low, high = (float(end) for end in _ends(values))
    except ValueError:
        raise InputError(f"cannot read the values {values!r}: write two numbers, like 0..1") from None
    if not (math.isfinite(high - low) and low <= high):
        raise InputError(f"the values {values.strip()!r} must be finite, with the lower one first")
    return low, high
