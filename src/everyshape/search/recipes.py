"""Recipes: how the values of one input are made to differ from a plain draw. docs/method.md lists their steps."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from everyshape.spec.errors import InputError
from everyshape.spec.expression import Sizes
from everyshape.spec.tensors import TensorSpec

Recipe = tuple[str, ...]
# A recipe for each input that is not drawn plainly.
Values = tuple[tuple[str, Recipe], ...]

# In place of an input's name, for a step that makes all of them: `sample:N` or `step:N`.
ALL_INPUTS = "*"
EMPTY_ROW = "empty"

# Finite limits for floats: float16's largest value, and a round number just below float32's.
_LARGEST_FLOAT16 = 65504.0
_LARGEST_FLOAT = 3e38
# `repeats` draws from this few values, so that ties are certain and the input is still seldom constant.
_MOST_REPEATED_VALUES = 3
# The chance that a step sets an element. At least one is always set.
_CHANCE_OF_ELEMENT = {"all": 1, "some": 0.5, "one": 0}

_NUMBER = r"(?:-?(?:\d{1,40}\.?\d{0,40}(?:e-?\d{1,3})?|inf)|nan|low|high)"
_STEP = re.compile(
    rf"repeats|empty|(?:seed|sample|step):\d{{1,10}}|(?:all|some|one|scale|shift):{_NUMBER}|range:{_NUMBER}:{_NUMBER}"
    rf"|exactly(?::{_NUMBER}){{1,256}}"
)


def step(name: str, *numbers: float | str) -> str:
    """One step of a recipe, as text."""
    return ":".join([name, *(str(number).replace("e+", "e").removesuffix(".0") for number in numbers)])


def values_of(recipes: Mapping[str, Sequence[str]] | None) -> Values:
    """Raises InputError for a step that does not exist."""
    for recipe in (recipes or {}).values():
        for text in recipe:
            if not _STEP.fullmatch(text):
                raise InputError(
                    f"unknown values {text!r:.60}: write them like some:0, range:-1:1, scale:100 or repeats"
                )
    return tuple(sorted((name, tuple(recipe)) for name, recipe in (recipes or {}).items() if recipe))


def origin(values: Values, kind: str) -> int | None:
    """The number of the `sample`, or of the `step` of a loop, that the inputs come from."""
    steps = (text.partition(":") for text in dict(values).get(ALL_INPUTS, ()))
    return next((int(number) for name, _, number in steps if name == kind), None)


def declared_ends(tensor: TensorSpec, sizes: Sizes) -> tuple[Any, Any] | None:
    """The range that the spec gives an input's values, which no recipe leaves."""
    if tensor.integers and tensor.has_range:
        return tensor.integers[0](sizes), tensor.integers[1](sizes)
    return (0, 1) if tensor.dtype == "bool" else tensor.floats


def widest(tensor: TensorSpec) -> Any:
    """The dtype in which an input's values are worked out."""
    if "float" in tensor.dtype:
        return np.float64
    return np.uint64 if tensor.dtype == "uint64" else np.int64


def apply(recipe: Recipe, drawn: Any, tensor: TensorSpec, sizes: Sizes, rng: np.random.Generator) -> Any:
    """The drawn values after each step in turn, in their widest dtype."""
    is_float, ends = "float" in tensor.dtype, declared_ends(tensor, sizes)
    values = np.array(drawn, widest(tensor)).reshape(-1)
    if not values.size:
        return values.reshape(np.shape(drawn))
    if is_float:
        most = _LARGEST_FLOAT16 if tensor.dtype == "float16" else _LARGEST_FLOAT
        least = -most
    else:
        limits = np.iinfo("uint8" if tensor.dtype == "bool" else tensor.dtype)
        least, most = int(limits.min), int(limits.max)
    low, high = ends or (least, most)

    def number(text: str) -> Any:
        if text in ("low", "high"):
            value = low if text == "low" else high
        else:
            value = int(text) if text.lstrip("-").isdigit() else float(text)
        if is_float and not ends and not np.isfinite(value):
            return value
        value = min(max(0 if value != value else value, low), high)
        return value if is_float else int(value)

    for name, *texts in (text.split(":") for text in recipe):
        if name in ("scale", "shift"):
            with np.errstate(all="ignore"):
                moved = values * float(texts[0]) if name == "scale" else values + float(texts[0])
                # As a float, the largest 64-bit integer rounds up and out of its dtype.
                top = high if float(high) <= high else np.nextafter(float(high), 0)
                values = np.nan_to_num(moved).clip(float(low), float(top)).astype(values.dtype)
                values = values.clip(*np.array([low, high], values.dtype))
        elif name == "range":
            a, b = sorted(number(text) for text in texts)
            if is_float:
                a, b = sorted(np.nan_to_num([a, b], posinf=most, neginf=least))
                values = rng.uniform(a, b, values.size)
            else:
                values = rng.integers(a, b, values.size, values.dtype, endpoint=True)
        elif name == "repeats":
            values = rng.choice(values[: max(1, min(_MOST_REPEATED_VALUES, values.size // 2))], values.size)
        elif name == "exactly":
            values = np.resize(np.array([number(text) for text in texts], values.dtype), values.size)
        elif name in _CHANCE_OF_ELEMENT:
            chosen = rng.random(values.size) < _CHANCE_OF_ELEMENT[name]
            chosen[rng.integers(values.size)] = True
            values[chosen] = number(texts[0])
    return values.reshape(np.shape(drawn))


def describe(values: Values) -> str:
    """The recipes in words."""
    words = {
        "all": "{name} == {0}",
        "some": "some {name} == {0}",
        "one": "one {name} == {0}",
        "scale": "{name} scaled by {0}",
        "shift": "{name} shifted by {0}",
        "range": "{name} in {0}..{1}",
        "repeats": "repeats in {name}",
        "exactly": "{name} as given",
        "empty": "an empty row in {name}",
        "sample": "the values of sample {0}",
        "step": "the inputs at step {0} of a loop that feeds the graph its own outputs",
    }
    steps = ((name, *text.split(":")) for name, recipe in values for text in recipe)
    phrases = (words[kind].format(*rest, name=name) for name, kind, *rest in steps if kind in words)
    return " and ".join(dict.fromkeys(phrases))
