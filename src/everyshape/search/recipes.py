"""Recipes that make an input's values differ from a plain draw, and the classes of values that a search tries.

docs/method.md lists the steps of a recipe.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from everyshape.spec.errors import InputError
from everyshape.spec.expression import Sizes
from everyshape.spec.signature import Signature
from everyshape.spec.tensors import ITEM_BYTES, RARELY_EMPTY, TensorSpec

Recipe = tuple[str, ...]
# A recipe for each input that is not drawn plainly.
Values = tuple[tuple[str, Recipe], ...]

# In place of an input's name, for a step that makes all of them: `sample:N` or `step:N`.
ALL_INPUTS = "*"
EMPTY_ROW = "empty"
# These steps free a recipe from its input's range, and from its traits.
BEYOND, LOOSE = "beyond", "loose"

# Finite limits for floats: float16's largest value, and a round number just below float32's.
_LARGEST_FLOAT16 = 65504.0
_LARGEST_FLOAT = 3e38
# `repeats` draws from this few values, so that ties are certain and the input is still seldom constant.
_MOST_REPEATED_VALUES = 3
# The chance that a step sets an element. At least one is always set.
_CHANCE_OF_ELEMENT = {"all": 1, "some": 0.5, "one": 0}

_NUMBER = r"(?:-?(?:\d{1,40}\.?\d{0,40}(?:e-?\d{1,3})?|inf)|nan|low|high)"
_STEP = re.compile(
    rf"repeats|roll|empty|beyond|loose|(?:seed|sample|like|step|levels):\d{{1,10}}|(?:all|some|one|scale|shift):{_NUMBER}|range:{_NUMBER}:{_NUMBER}"
    rf"|exactly(?::{_NUMBER}){{1,256}}"
)

# Inputs that also get a recipe on their own. Each costs a run for every recipe and shape.
_MOST_ALONE = 4
# Huge integers are drawn from this many values past a limit: enough to differ from each other.
_VALUES_PAST_LIMIT = 99
LARGE_INTEGERS, HUGE_INTEGERS = "large integers", "huge integers"

# The values of each class, by its name in reports.
Classes = Mapping[str, Sequence[Values]]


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


def uses_samples(values: Values) -> bool:
    """Whether the inputs are made from real ones, where there are any."""
    return any(
        text.partition(":")[0] in ("sample", "like", "step") for _, recipe in values for text in recipe
    )


def makes_equal_values(values: Values) -> bool:
    kinds = {text.partition(":")[0] for _, recipe in values for text in recipe}
    return not kinds.isdisjoint([*_CHANCE_OF_ELEMENT, "repeats", "levels", "exactly"])


def is_beyond(values: Values) -> bool:
    return any(BEYOND in recipe for _, recipe in values)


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
    is_float, ends = "float" in tensor.dtype, None if BEYOND in recipe else declared_ends(tensor, sizes)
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
        elif name == "roll":
            values = np.roll(values.reshape(-1, (1, *np.shape(drawn))[-1]), 1, -1).reshape(-1)
        elif name == "levels":
            first = [slice(None if axis == int(texts[0]) else 1) for axis in range(np.ndim(drawn))]
            values = np.broadcast_to(values.reshape(np.shape(drawn))[tuple(first)], np.shape(drawn)).flatten()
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
        "levels": "one value of {name} for each place on axis {0}",
        "roll": "{name} rolled along its last axis",
        "loose": "{name} without its structure",
        "empty": "an empty row in {name}",
        "like": "{name} like that of sample {0}",
        "sample": "the values of sample {0}",
        "step": "the inputs at step {0} of a loop that feeds the graph its own outputs",
    }
    steps = ((name, *text.split(":")) for name, recipe in values for text in recipe)
    phrases = (words[kind].format(*rest, name=name) for name, kind, *rest in steps if kind in words)
    return " and ".join(dict.fromkeys(phrases))


@dataclass(frozen=True)
class ValueHints:
    """The values that a model's own code singles out."""

    # Those that take a branch or a threshold on data the other way.
    other_sides: tuple[Values, ...] = ()
    # Those without which some output is empty, constant or not finite.
    informative: tuple[Values, ...] = ()
    # Those that the code or the graph names, and those in the example's own range.
    named: tuple[Values, ...] = ()
    like_example: tuple[Values, ...] = ()
    thresholds: tuple[float, ...] = ()
    # Whether zeros, repeats and the ends of ranges can be judged, and so are tried.
    tries_equal_values: bool = True
    # Those that take the place of plain draws at every shape, and any that are `also` tried at some.
    served: Values = ()
    also: tuple[Values, ...] = ()


def free_inputs(signature: Signature) -> dict[str, TensorSpec]:
    """The inputs whose values recipes may choose. Masks and positions have a structure to keep."""
    return {name: tensor for name, tensor in signature.inputs.items() if not tensor.is_structured}


def listed_values(signature: Signature) -> list[Values]:
    """Each of the listed values of an input but the first, which plain draws have."""
    inputs = signature.inputs.items()
    return [
        values_of({name: (step("all", value),)}) for name, tensor in inputs for value in tensor.choices[1:]
    ]


def ordinary_classes(signature: Signature, hints: ValueHints) -> Classes:
    def has_zero(tensor: TensorSpec) -> bool:
        low, high = declared_ends(tensor, signature.example) or (0, 0)
        return bool(low <= 0 <= high)

    def has_ends(tensor: TensorSpec) -> bool:
        return declared_ends(tensor, signature.example) is not None

    classes = {}
    if hints.tries_equal_values:
        classes["zeros"] = _on_inputs(signature, has_zero, [("some:0",), ("all:0",)])
        classes["repeats"] = _on_inputs(signature, lambda tensor: tensor.dtype != "bool", [("repeats",)])
        classes["ends of ranges"] = _on_inputs(
            signature, has_ends, [("some:low", "some:high"), ("all:low",), ("all:high",)]
        )
    classes["each listed value"] = listed_values(signature)
    classes["both sides of tests on data"] = list(hints.other_sides)
    classes["those that it is compared with"] = list(hints.named)
    classes["the example's range"] = list(hints.like_example)
    classes[describe(hints.served)] = [hints.served] if hints.served else []
    classes["those that make outputs informative"] = list(hints.informative)
    return {name: values for name, values in classes.items() if values}


def extreme_classes(signature: Signature) -> Classes:
    """The extreme values to try. An input with a declared range gets none."""

    def floats(tensor: TensorSpec) -> bool:
        return "float" in tensor.dtype and not tensor.has_range

    def has_structure(tensor: TensorSpec) -> bool:
        # Of two writes to one place either may win, and sizes that do not add up are only an error.
        return (
            bool(tensor.traits)
            and not {"parts", "example"} & set(tensor.traits)
            and tensor.traits != ("unique",)
        )

    def integers(least_bytes: int, prefix: str = "") -> Callable[[TensorSpec], bool]:
        return lambda tensor: (
            tensor.integers is not None
            and not tensor.has_range
            and ITEM_BYTES[tensor.dtype] >= least_bytes
            and tensor.dtype.startswith(prefix)
        )

    def above(*starts: int) -> list[Recipe]:
        return [(step("range", start + 1, start + _VALUES_PAST_LIMIT),) for start in starts]

    # Above 2**24 an integer no longer fits a float32, and above 2**31 an int32.
    huge = _on_inputs(signature, integers(4), above(2**24, 2**31))
    # With its top bit set, an unsigned integer no longer fits the signed one of its width.
    for dtype, start in (("uint16", 2**15), ("uint64", 2**63)):
        huge += _on_inputs(signature, integers(1, dtype), above(start))
    emptied = [name for name, tensor in signature.inputs.items() if RARELY_EMPTY in tensor.rows]
    classes = {
        "an empty mask row": list(together_and_alone(emptied, (EMPTY_ROW,))),
        "inputs that lack their structure": _on_inputs(signature, has_structure, [(LOOSE,)]),
        "large magnitudes": _on_inputs(signature, floats, [("scale:30",), ("scale:1000",)]),
        "negative integers": _on_inputs(signature, integers(1, "int"), [("range:-9:9",)]),
        LARGE_INTEGERS: _on_inputs(signature, integers(1), [("range:0:1000",)]),
        HUGE_INTEGERS: huge,
        "infinity": _on_inputs(signature, floats, [("one:inf",), ("one:-inf",)]),
        "NaN": _on_inputs(signature, floats, [("one:nan",)]),
    }
    return {name: values for name, values in classes.items() if values}


def together_and_alone(names: Sequence[str], recipe: Recipe) -> Iterator[Values]:
    """The recipe on all of these inputs at once, and then on each of the first few alone."""
    groups = [names] if names else []
    if len(names) > 1:
        groups += [[name] for name in names[:_MOST_ALONE]]
    return (values_of(dict.fromkeys(group, recipe)) for group in groups)


def _on_inputs(
    signature: Signature, fits: Callable[[TensorSpec], bool], recipes: Sequence[Recipe]
) -> list[Values]:
    names = [name for name, tensor in free_inputs(signature).items() if fits(tensor)]
    return [values for recipe in recipes for values in together_and_alone(names, recipe)]
