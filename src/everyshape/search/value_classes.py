"""The classes of values that a search tries beside plain draws: ordinary ones, and extreme ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from everyshape.search.recipes import EMPTY_ROW, Recipe, Values, declared_ends, step, values_of
from everyshape.spec.signature import Signature
from everyshape.spec.tensors import ITEM_BYTES, RARELY_EMPTY, TensorSpec

# Inputs that also get a recipe on their own. Each costs a run for every recipe and shape.
_MOST_ALONE = 4
# Huge integers are drawn from this many values past a limit: enough to differ from each other.
_VALUES_PAST_LIMIT = 99
LARGE_INTEGERS, HUGE_INTEGERS = "large integers", "huge integers"

# The values of each class, by its name in reports.
Classes = Mapping[str, Sequence[Values]]


@dataclass(frozen=True)
class ValueHints:
    """The values that a model's own code singles out."""

    # Those that take a branch or a threshold on data the other way.
    other_sides: tuple[Values, ...] = ()
    # Those without which some output is empty, constant or not finite.
    informative: tuple[Values, ...] = ()
    thresholds: tuple[float, ...] = ()
    # Whether the reference can tell a tie from a fault, without which zeros and repeats cannot be judged.
    knows_ties: bool = True


def free_inputs(signature: Signature) -> dict[str, TensorSpec]:
    """The inputs whose values recipes may choose. Masks and positions have a structure to keep."""
    return {name: tensor for name, tensor in signature.inputs.items() if not tensor.is_structured}


def ordinary_classes(signature: Signature, hints: ValueHints) -> Classes:
    def has_zero(tensor: TensorSpec) -> bool:
        low, high = declared_ends(tensor, signature.example) or (0, 0)
        return bool(low <= 0 <= high)

    def has_ends(tensor: TensorSpec) -> bool:
        return declared_ends(tensor, signature.example) is not None

    classes = {}
    if hints.knows_ties:
        classes["zeros"] = _on_inputs(signature, has_zero, [("some:0",), ("all:0",)])
        classes["repeats"] = _on_inputs(signature, lambda tensor: tensor.dtype != "bool", [("repeats",)])
        classes["ends of ranges"] = _on_inputs(
            signature, has_ends, [("some:low", "some:high"), ("all:low",), ("all:high",)]
        )
    classes["both sides of tests on data"] = list(hints.other_sides)
    classes["those that make outputs informative"] = list(hints.informative)
    return {name: values for name, values in classes.items() if values}


def extreme_classes(signature: Signature) -> Classes:
    """The extreme values to try. An input with a declared range gets none."""

    def floats(tensor: TensorSpec) -> bool:
        return "float" in tensor.dtype and not tensor.has_range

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
