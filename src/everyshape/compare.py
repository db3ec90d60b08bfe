"""Whether a runtime's outputs agree with eager's. docs/method.md explains the rule."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from everyshape.protocol.tensor import SHAPE_ONLY, Tensor
from everyshape.spec.trees import output_label

NUDGES = 8
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
_NOISE_FACTOR = 10

Outputs = Mapping[str, Tensor]


class Expected(Protocol):
    """Eager's answer for one set of inputs, and the reruns that measure its noise, made only when needed."""

    outputs: Outputs
    # The largest epsilon among the inputs and weights: a nudge of one ulp is that large.
    coarsest: float

    def in_float64(self) -> Outputs:
        """The outputs in float64, or none where the module can't run in that."""

    def movement(self) -> Mapping[str, Any]:
        """`largest_movement` over reruns with the float inputs moved by one ulp."""


@dataclass(frozen=True)
class Tolerance:
    """A user's override: |got - eager| <= atol + rtol * |eager| for each element."""

    rtol: float = 0.0
    atol: float = 0.0


@dataclass(frozen=True)
class Comparison:
    """Whether two sets of outputs agree, and if not, which output differs, in which `aspect`, and by how much."""

    verdict: Literal["agree", "differ", "untried"]
    message: str = ""
    output: str | None = None
    error: float | None = None
    allowed: float | None = None
    ties: int = 0
    aspect: str = ""


_AGREE = Comparison("agree")


def compare(
    got: Sequence[Tensor],
    reference: Expected,
    tolerance: Tolerance | None = None,
    keep: Mapping[str, Any] | None = None,
) -> Comparison:
    """`keep` maps an output to the positions that count, or to None to leave the whole output out."""
    keep = keep or {}
    if len(got) != len(reference.outputs):
        return Comparison(
            "differ",
            f"the graph gives {len(got)} outputs; eager gives {len(reference.outputs)}",
            aspect="count",
        )
    judged = []
    for (name, expected), actual in zip(reference.outputs.items(), got, strict=True):
        counted = keep.get(name, True)
        if counted is None:
            continue
        comparison = _compare_form(name, actual, expected) or _compare_values(
            name, actual, expected, counted, reference, tolerance
        )
        if comparison.verdict == "differ":
            return comparison
        judged.append((comparison.ties, expected.array.size))
    ties = sum(count for count, _ in judged)
    if 2 * ties > sum(size for _, size in judged):
        return Comparison("untried", "most of the output changes when the inputs move by one ulp", ties=ties)
    return Comparison("agree", ties=ties) if ties else _AGREE


def nudge(tensor: Tensor, rng: np.random.Generator) -> Tensor:
    """Move each element one ulp up or down. Zeros stay, since the next float is a slow subnormal."""
    if not tensor.is_float:
        return tensor
    bits = tensor.array.view(f"i{tensor.array.itemsize}")
    step = (rng.integers(0, 2, bits.shape) * 2 - 1) * (1 << 16 if tensor.dtype == "bfloat16" else 1)
    moved = np.asarray(bits + step).astype(bits.dtype).view(tensor.array.dtype)
    return Tensor(tensor.dtype, np.where((tensor.array != 0) & np.isfinite(moved), moved, tensor.array))


def largest_movement(outputs: Outputs, reruns: Sequence[Outputs]) -> dict[str, Any]:
    """How far each element moved over the reruns. Infinite where it turned NaN or its output changed shape."""
    movement = {}
    for name, tensor in outputs.items():
        largest = np.zeros(tensor.array.shape)
        for rerun in reruns:
            if name not in rerun or rerun[name].array.shape != tensor.array.shape:
                largest = np.full(tensor.array.shape, np.inf)
                break
            largest = np.maximum(largest, _distance(rerun[name].array, tensor.array))
        movement[name] = largest
    return movement


def _distance(a: Any, b: Any) -> Any:
    with np.errstate(all="ignore"):
        gap = np.abs(a.astype(np.float64) - b.astype(np.float64))
    if a.dtype.kind != "f":
        return np.where(a == b, 0.0, np.maximum(gap, 1))
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, np.where(np.isnan(gap), np.inf, gap))


def _compare_form(name: str, got: Tensor, expected: Tensor) -> Comparison | None:
    label, shape = output_label(name), expected.array.shape
    if got.dtype == SHAPE_ONLY:
        claim = got.array
        if claim.ndim == 0 or (len(claim) == len(shape) and np.all(np.isnan(claim) | (claim == shape))):
            return _AGREE
        sizes = ", ".join("?" if np.isnan(size) else f"{size:g}" for size in claim)
        return Comparison(
            "differ", f"{label} is inferred as ({sizes}); eager has {shape}", name, aspect="shape"
        )
    if got.array.shape != shape:
        return Comparison(
            "differ", f"{label} has shape {got.array.shape}; eager has {shape}", name, aspect="shape"
        )
    if got.dtype != expected.dtype:
        return Comparison(
            "differ", f"{label} has dtype {got.dtype}; eager has {expected.dtype}", name, aspect="dtype"
        )
    return None


def _compare_values(
    name: str, got: Tensor, expected: Tensor, counted: Any, reference: Expected, tolerance: Tolerance | None
) -> Comparison:
    if expected.is_float and tolerance is None and counted is True and _is_plain_rounding(got, expected):
        return _AGREE
    differs = got.array != expected.array
    if counted is not True:
        differs = differs & counted
    if not differs.any():
        return _AGREE
    if not expected.is_float:
        tied = differs & (reference.movement()[name] > 0)
        wrong = differs & ~tied
        return (
            _differ(name, got, expected, wrong) if wrong.any() else Comparison("agree", ties=int(tied.sum()))
        )
    special = differs & ~(np.isfinite(got.array) & np.isfinite(expected.array))
    if special.any():
        misplaced = special & ~(np.isnan(got.array) & np.isnan(expected.array))
        if misplaced.any():
            return _differ(name, got, expected, misplaced, what="has NaN or infinity out of place")
        differs = differs & ~special
        if not differs.any():
            return _AGREE
    ours, theirs = got.array[differs].astype(np.float64), expected.array[differs].astype(np.float64)
    with np.errstate(over="ignore"):
        errors = np.abs(ours - theirs)
    if tolerance is not None:
        limits, tied = tolerance.atol + tolerance.rtol * np.abs(theirs), np.zeros(len(errors), bool)
    else:
        magnitudes = np.maximum(np.abs(ours), np.abs(theirs))
        limit, tied = _allowance(name, errors, magnitudes, differs, counted, reference)
        limits = np.broadcast_to(limit, errors.shape)
    beyond = (errors > limits) & ~tied
    if not beyond.any():
        return Comparison("agree", ties=int(tied.sum())) if tied.any() else _AGREE
    wrong = np.zeros(np.shape(differs), bool)
    wrong[differs] = beyond
    worst = int(np.argmax(np.where(beyond, errors, -1)))
    return _differ(name, got, expected, wrong, error=float(errors[worst]), allowed=float(limits[worst]))


def _is_plain_rounding(got: Tensor, expected: Tensor) -> bool:
    """A quick yes: the largest error is allowed even at its own element's scale, and with no noise."""
    if not expected.array.size:
        return True
    with np.errstate(all="ignore"):
        errors = np.abs(got.array - expected.array)
    worst = int(np.argmax(errors))
    error, scale = float(errors.flat[worst]), abs(float(expected.array.flat[worst]))
    return math.isfinite(error) and error <= _floor(expected.dtype) * scale


def _epsilon(dtype: str) -> float:
    return EPSILON.get(dtype, EPSILON["bfloat16"])


def _floor(dtype: str) -> float:
    epsilon = _epsilon(dtype)
    return (4 if epsilon >= EPSILON["float16"] else 64) * epsilon


def _allowance(
    name: str, errors: Any, magnitudes: Any, differs: Any, counted: Any, reference: Expected
) -> tuple[float, Any]:
    """The error allowed, and which differing elements are ties. Each rerun is made only if it can matter."""
    expected = reference.outputs[name]
    floor = _floor(expected.dtype)
    scale, error, no_ties = float(magnitudes.max()), errors.max(), np.zeros(len(errors), bool)
    if error <= floor * scale:
        return floor * scale, no_ties
    ceiling = math.sqrt(max(_epsilon(expected.dtype), reference.coarsest)) * scale

    noise = 0.0
    wide = reference.in_float64().get(name)
    if wide is not None and wide.array.shape == expected.array.shape:
        rounding = _distance(wide.array, expected.array)
        terms = [rounding[differs].max(), np.where(counted, rounding, 0).max()]
        noise = float(max((term for term in terms if term < ceiling), default=0))
    if error <= _NOISE_FACTOR * noise + floor * scale:
        return _NOISE_FACTOR * noise + floor * scale, no_ties

    movement = reference.movement()[name]
    tied = movement[differs] > ceiling
    noise = max(noise, float(np.where((movement <= ceiling) & counted, movement, 0).max()))
    return _NOISE_FACTOR * noise + floor * float(magnitudes[~tied].max(initial=0)), tied


def _differ(
    name: str,
    got: Tensor,
    expected: Tensor,
    wrong: Any,
    what: str = "differs",
    error: float | None = None,
    allowed: float | None = None,
) -> Comparison:
    gaps = np.where(wrong, _distance(got.array, expected.array), -1)
    index = tuple(int(i) for i in np.unravel_index(np.argmax(gaps), gaps.shape))
    ours, theirs = got.array[index].item(), expected.array[index].item()
    if expected.is_float:
        digits = next((n for n in range(3, 17) if f"{ours:.{n}g}" != f"{theirs:.{n}g}"), 17)
        ours, theirs = f"{ours:.{digits}g}", f"{theirs:.{digits}g}"
    amount = "" if error is None else f" by up to {error:.2g} (allowed: {allowed:.1g})"
    message = (
        f"{output_label(name)} {what}{amount} in {int(np.sum(wrong))} of {expected.array.size} elements; "
        f"at {list(index)} it is {ours} and eager has {theirs}"
    )
    return Comparison("differ", message, name, error, allowed, aspect=what)
