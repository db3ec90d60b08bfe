"""The comparison of a graph that computes with fewer bits than its reference. docs/method.md has the limits."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from everyshape.compare.rows import Outputs
from everyshape.compare.rule import Comparison, other_form
from everyshape.protocol.tensor import Tensor, epsilon_of
from everyshape.spec.trees import output_label

# A conversion to float16 cuts a mask of -1e9 down to about this, where it still does its work.
_MASKING = -9e3
# In a shorter row one element decides the row's error, and among fewer labels one flip decides their share.
_SHORTEST_ROW, _FEWEST_CHOICES = 8, 32
# An error that is this many times the usual one is a jump.
_JUMP = 8
# The usual error is a low quantile, since a fault may hold at most shapes. It takes this many to have one.
_USUAL_QUANTILE, _FEWEST_SHAPES = 0.25, 4
# The inputs are moved by one rounding step this often, and a movement explains an error this many times its size.
_NUDGES, _NUDGE_MARGIN = 6, 4
# One step of a quantiser whose 255 steps span -1 to 1.
_INT8_STEP = 2 / 255


class Limits(NamedTuple):
    """The relative errors that are faults in a `whole` output and in a `row`, and the least that can be a `jump`."""

    whole: float
    row: float
    jump: float


LIMITS = {
    "float16": Limits(0.01, 0.05, 0.004),
    "bfloat16": Limits(0.08, 0.4, 0.03),
    "int8": Limits(0.75, np.inf, 0.2),
}


@dataclass(frozen=True)
class Closeness:
    """How near one set of outputs came: the worst relative L2 `error`, and the worst error and cosine of a row.

    `same` of the `choices` agree, which are integers and the largest element of each row.
    """

    error: float = 0.0
    row_error: float = 0.0
    cosine: float = 1.0
    same: int = 0
    choices: int = 0

    def __add__(self, other: "Closeness") -> "Closeness":
        errors = max(self.error, other.error), max(self.row_error, other.row_error)
        return Closeness(
            *errors, min(self.cosine, other.cosine), self.same + other.same, self.choices + other.choices
        )


@dataclass(frozen=True)
class ReducedPrecision:
    """The rule for one graph. Errors are relative to an output's size, which counts as no less than usual."""

    precision: str
    limits: Limits
    # What messages call the reference, and the size of each of its float outputs at the example.
    reference: str
    sizes: Mapping[str, float]
    # Set where the limit has been tightened to a multiple of it.
    usual_error: float | None = None

    @classmethod
    def of(cls, precision: str, example: Outputs, reference: str) -> "ReducedPrecision":
        sizes = {name: _rms(_numbers(t.array, t.array, True)[1]) for name, t in example.items() if t.is_float}
        return cls(precision, LIMITS[precision], reference, sizes)

    def compare(
        self,
        got: Sequence[Tensor],
        expected: Outputs,
        keep: Mapping[str, Any],
        nudged: Callable[[float, int, bool], Outputs],
        is_sized_by_data: bool,
    ) -> tuple[Comparison, Closeness]:
        """`nudged` gives the reference's outputs for inputs that are moved by a share, at a seed, as `Answer` does."""
        total = Closeness()
        if len(got) != len(expected):
            message = f"the graph gives {len(got)} outputs; {self.reference} gives {len(expected)}"
            return Comparison("differ", message, aspect="count"), total
        for (name, right), actual in zip(expected.items(), got, strict=True):
            if (kept := keep.get(name, True)) is None:
                continue
            actual = Tensor(right.dtype, actual.array) if actual.is_float and right.is_float else actual
            if different := other_form(name, actual, right, self.reference):
                if different.aspect == "shape" and is_sized_by_data:
                    return Comparison(
                        "untried", f"rounding may decide the shape of {output_label(name)}"
                    ), total
                return different, total
            closeness = self._measure(name, actual, right, kept)
            if fault := self._fault(name, closeness, right.is_float):
                # A quantised tensor has one step for all of its elements, which its largest sets.
                is_quantised = self.precision == "int8"
                step = _INT8_STEP if is_quantised else epsilon_of(self.precision)
                others = (nudged(step, seed, is_quantised).get(name, right) for seed in range(_NUDGES))
                moved = (
                    self._measure(name, o, right, kept) for o in others if o.array.shape == right.array.shape
                )
                if not (np.isfinite(closeness.error) and any(_explains(each, closeness) for each in moved)):
                    return fault, closeness
                message = f"rounding its inputs to {self.precision} moves {output_label(name)} as far"
                return Comparison("untried", message), total
            total += closeness
        return Comparison("agree"), total

    def tightened(self, passed: Iterable[Closeness]) -> "ReducedPrecision | None":
        """Where some of these errors jump far above the usual one, the rule by which such an error is a fault."""
        errors = [closeness.error for closeness in passed if closeness.error]
        if len(errors) < _FEWEST_SHAPES:
            return None
        usual = float(np.quantile(errors, _USUAL_QUANTILE))
        limit = max(_JUMP * usual, self.limits.jump)
        if max(errors) <= limit:
            return None
        return dataclasses.replace(self, usual_error=usual, limits=self.limits._replace(whole=limit))

    def _measure(self, name: str, got: Tensor, expected: Tensor, kept: Any) -> Closeness:
        if not expected.is_float:
            same = (got.array == expected.array)[np.broadcast_to(kept, expected.array.shape)]
            return Closeness(same=int(same.sum()), choices=same.size)
        ours, theirs = _numbers(got.array, expected.array, kept)
        if not np.isfinite(ours).all():
            return Closeness(np.inf, np.inf)
        size = max(_rms(theirs), self.sizes.get(name, 0) / 4, 1e-30)
        whole = Closeness(_rms(ours - theirs) / size)
        if not theirs.size or theirs.shape[-1] < 2:
            return whole
        ours, theirs = (
            rows.reshape(-1, rows.shape[-1])[theirs.reshape(-1, rows.shape[-1]).any(-1)]
            for rows in (ours, theirs)
        )
        whole = dataclasses.replace(
            whole, same=int((ours.argmax(-1) == theirs.argmax(-1)).sum()), choices=len(ours)
        )
        if theirs.shape[-1] < _SHORTEST_ROW or not len(theirs):
            return whole
        own, right, wrong = (np.sqrt((rows * rows).mean(-1)) for rows in (ours, theirs, ours - theirs))
        cosines = (ours * theirs).mean(-1) / np.maximum(own * right, 1e-300)
        return dataclasses.replace(
            whole,
            row_error=float((wrong / np.maximum(right, np.median(right))).max()),
            cosine=float(cosines[right >= np.median(right) / 8].min()),
        )

    def _fault(self, name: str, closeness: Closeness, is_float: bool) -> Comparison | None:
        label, limits, kind = output_label(name), self.limits, self.precision
        if not is_float:
            if (
                closeness.choices < _FEWEST_CHOICES
                or closeness.same >= closeness.choices * (1 - 10 * limits.jump) / 2
            ):
                return None
            message = f"{label} agrees in only {closeness.same} of {closeness.choices} elements"
            return Comparison("differ", message, name, aspect="values")
        if not np.isfinite(closeness.error):
            return Comparison("differ", f"{label} has NaN or infinity out of place", name, aspect="nan")
        usually = "" if self.usual_error is None else f", where other shapes have {self.usual_error:.1g}"
        for what, error, limit in [
            (label, closeness.error, limits.whole),
            (f"a row of {label}", closeness.row_error, limits.row),
        ]:
            if error > limit:
                message = (
                    f"{what} is off by {error:.2g} of its size (allowed for {kind}: {limit:.2g}){usually}"
                )
                return Comparison("differ", message, name, error, limit, aspect="values")
        return None


def _explains(moved: Closeness, found: Closeness) -> bool:
    wrong, moves = (each.choices - each.same for each in (found, moved))
    if not found.error:
        return _NUDGE_MARGIN * moves >= wrong
    return _NUDGE_MARGIN * moved.error >= found.error and _NUDGE_MARGIN * moved.row_error >= found.row_error


def _numbers(got: Any, expected: Any, kept: Any) -> tuple[Any, Any]:
    """Both sides with zeros where nothing is compared: padding, masks, and what is not finite on both."""
    ours, theirs = (np.atleast_1d(array).astype(np.float64) for array in (got, expected))
    alike = ((ours < _MASKING) & (theirs < 10 * _MASKING)) | (~np.isfinite(theirs) & ~np.isfinite(ours))
    counted = kept & ~alike & ~np.isnan(theirs)
    return np.where(counted, np.where(np.isinf(theirs), np.inf, ours), 0), np.where(
        counted & np.isfinite(theirs), theirs, 0
    )


def _rms(values: Any) -> float:
    return float(np.sqrt((values * values).mean())) if values.size else 0.0
