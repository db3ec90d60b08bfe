"""The comparison of a graph that computes with fewer bits than its reference. docs/method.md has the limits."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from everyshape.compare.closeness import Closeness, Errors, Excess, Scales, numbers
from everyshape.compare.rows import OddRows, Outputs, RowSet, find_row_sets
from everyshape.compare.rule import Comparison, Expected, Reruns, other_form
from everyshape.protocol.reference import MARGIN, CoarseRounding, Rerun
from everyshape.protocol.tensor import Tensor, epsilon_of
from everyshape.spec.trees import output_label

TF32 = "TF32"
# A rerun meets a given tie about two times in five, so these miss one in 500. A hasty comparison makes the second.
_RERUNS, _HASTY_RERUNS = 12, 2
# Each rerun explains at least a quarter of the ties that are left, down to this share of them.
_LEFT_BY_A_RERUN, _LEFT_AT_LAST = 3 / 4, 1 / 8
# Of four other draws at the same shape, how many must differ too: where no rerun explains a difference, and where
# rounding does, but so much of the output is off that the graph is of no use.
REDRAWS, _IF_UNEXPLAINED, _IF_WIDESPREAD = 4, 2, 4
_WIDESPREAD = 1 / 4
_TOO_SLOW = "a few elements differ as a tie could make them, and a rerun takes too long to tell"
# So many rows more or fewer may all have been on the threshold.
_FEW_ROWS = 3
# An error that is this many times the usual one is a jump.
_JUMP = 8
# The usual error is a low quantile, since a fault may hold at most shapes. It takes this many to have one.
_USUAL_QUANTILE, _FEWEST_SHAPES = 0.25, 4
# In the agreement over all inputs, one counts for up to this many labels, so that a few huge ones do not decide it.
_LABELS_OF_AN_INPUT = 32


class Limits(NamedTuple):
    """The relative errors that are faults in a `whole` output, a `row` and a `channel`, and the least that is a `jump`.

    Over all inputs, the share `agreement` of the labels must agree. Rows of detections within `reach` of each column's
    largest number are the same one. Reruns have the `rounding`, which is about four times the real one.
    """

    whole: float
    row: float
    channel: float
    jump: float
    agreement: float
    reach: float
    rounding: CoarseRounding


LIMITS = {
    "int8": Limits(0.75, np.inf, 0.75, 0.2, 0.5, 0.25, CoarseRounding(4 / 255, is_quantised=True)),
    "bfloat16": Limits(0.08, 0.4, 0.4, 0.03, 0.6, 0.15, CoarseRounding(2 * epsilon_of("bfloat16"))),
    "float16": Limits(0.01, 0.05, 0.05, 0.004, 0.8, 0.05, CoarseRounding(2 * epsilon_of("float16"))),
}
# It has the digits of float16, and the range of float32.
LIMITS[TF32] = LIMITS["float16"]


@dataclass(frozen=True)
class ReducedPrecision:
    """The rule for the outputs of one graph that have one of these `precisions`."""

    precisions: Mapping[str, str]
    scales: Mapping[str, Scales]
    # Where errors have been seen to jump at some shapes: the usual one.
    usual_error: float | None = None
    # The outputs whose labels have been seen to agree too seldom over all inputs, each with that share.
    agreements: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, precisions: Mapping[str, str], samples: Sequence[Outputs]) -> "ReducedPrecision":
        """`samples` are the reference's answers to a few inputs of the example's shape."""
        scales = {
            name: Scales.of([each[name] for each in samples if name in each])
            for name in precisions
            if name in samples[0] and samples[0][name].is_float
        }
        return cls(precisions, scales)

    @property
    def precision(self) -> str:
        """The narrowest."""
        return next(kind for kind in LIMITS if kind in self.precisions.values())

    def limits_of(self, name: str) -> Limits:
        limits = LIMITS[self.precisions[name]]
        if self.usual_error is None:
            return limits
        return limits._replace(whole=min(limits.whole, max(_JUMP * self.usual_error, limits.jump)))

    def compare(
        self, got: Outputs, reference: Expected, keep: Mapping[str, Any], expects_ties: bool = True
    ) -> tuple[Comparison, Closeness]:
        """Compare the outputs in `got`. `keep` and `expects_ties` are those of `rule.compare`."""
        expected = reference.outputs
        ours = {
            name: Tensor(expected[name].dtype, each.array)
            if each.is_float and expected[name].is_float
            else each
            for name, each in got.items()
        }
        judging = _Judging(self, ours, reference, keep, expects_ties)
        found = judging.rows() or judging.forms() or judging.values()
        if found.verdict == "differ" and not expects_ties:
            found = dataclasses.replace(found, recurrences=0)
        elif reference.affordable_reruns < _RERUNS:
            found = dataclasses.replace(found, recurrences=min(found.recurrences, 1))
        return found, judging.closeness

    def tightened(self, passed: Sequence[Closeness]) -> "ReducedPrecision | None":
        """A stricter rule, where these passes together show a jump in the error, or labels that seldom agree."""
        agreements = {
            name: share
            for name, share in _agreements(passed).items()
            if share < LIMITS[self.precisions.get(name, self.precision)].agreement
        }
        errors = [closeness.error for closeness in passed if closeness.error]
        usual = float(np.quantile(errors, _USUAL_QUANTILE)) if len(errors) >= _FEWEST_SHAPES else np.inf
        has_jump = max(errors, default=0) > max(_JUMP * usual, LIMITS[self.precision].jump)
        if not (agreements or has_jump):
            return None
        return dataclasses.replace(self, usual_error=usual if has_jump else None, agreements=agreements)


class _Judging:
    """One comparison. Each step gives its verdict, or None where the next is to go on."""

    def __init__(
        self,
        rule: ReducedPrecision,
        got: Outputs,
        reference: Expected,
        keep: Mapping[str, Any],
        expects_ties: bool,
    ) -> None:
        self.closeness = Closeness()
        self._rule, self._got, self._reference, self._keep = rule, dict(got), reference, keep
        self._expected, self._ties = reference.outputs, 0
        self._reruns = Reruns(reference.rounded_as(LIMITS[rule.precision].rounding), ())
        self._most = min(_RERUNS if expects_ties else _HASTY_RERUNS, reference.affordable_reruns)
        self._is_hasty = reference.is_costly and not expects_ties
        self._is_cut_short = expects_ties and self._most < _RERUNS

    def rows(self) -> Comparison | None:
        """Put detections in the reference's order, where the rows that only one side has come and go with rounding."""
        whole = {name: tensor for name, tensor in self._got.items() if name not in self._keep}
        for rows in find_row_sets(whole, self._expected):
            first = rows.names[0]
            rows = dataclasses.replace(rows, reach=self._rule.limits_of(first).reach)
            different = other_form(first, whole[first], self._expected[first], self._reference.name)
            if self._reference.is_sized_by_data() if different else not all(map(self._is_near, rows.names)):
                odd = OddRows(rows, whole)
                if different and self._is_far_off(rows):
                    is_explained = self._explains_rows(odd)
                    return _recurring(different, _IF_WIDESPREAD if is_explained else _IF_UNEXPLAINED)
                if self._explains_rows(odd):
                    arranged, moved = rows.arranged(whole)
                    self._got.update(arranged)
                    self._ties += moved
                    self._reruns.row_sets.append(rows)
                elif different:
                    return self._unexplained(different)
        return None

    def forms(self) -> Comparison | None:
        for name, tensor in self._got.items():
            if different := other_form(name, tensor, self._expected[name], self._reference.name):
                if different.aspect != "shape" or not self._reference.is_sized_by_data():
                    return different
                wanted, reach = self._expected[name].array.size, 0
                for rerun in itertools.islice(self._reruns.as_given(), self._most):
                    reach = max(reach, abs(rerun.outputs.get(name, self._expected[name]).array.size - wanted))
                    if reach and abs(tensor.array.size - wanted) <= MARGIN * reach:
                        return Comparison("untried", f"rounding decides the shape of {output_label(name)}")
                return self._unexplained(different)
        return None

    def values(self) -> Comparison:
        outputs = [self._output(name) for name in self._got]
        if gross := next((each.fault for each in outputs if each.fault and each.is_sure), None):
            return gross
        doubted, can_jump, is_misshapen = [each for each in outputs if each.fault], False, False
        if self._is_hasty and (gross := next((each.fault for each in doubted if each.is_widespread()), None)):
            return gross
        waiting = doubted
        for count, rerun in enumerate(itertools.islice(self._reruns if doubted else (), self._most), 1):
            can_jump |= rerun.can_jump
            is_misshapen |= not all(each.fits(rerun) for each in waiting)
            waiting = [each for each in waiting if not (each.fits(rerun) and each.is_explained(rerun, count))]
            if not waiting:
                break
        if waiting and is_misshapen and self._reference.is_sized_by_data():
            if not any(each.is_widespread() for each in waiting):
                return Comparison(
                    "untried", f"rounding decides which rows {output_label(waiting[0].name)} has"
                )
        elif waiting:
            assert waiting[0].fault is not None
            if not (self._is_cut_short and can_jump):
                return _recurring(waiting[0].fault, _IF_UNEXPLAINED if can_jump else 0)
            if not any(each.is_widespread() for each in waiting):
                return Comparison("untried", _TOO_SLOW)
        for each in (each for each in doubted if each.fault and each.is_widespread()):
            assert each.fault is not None
            return dataclasses.replace(
                each.fault, recurrences=_IF_WIDESPREAD, may_be_float32s=self._is_float32s(each.name)
            )
        self.closeness = sum((each.closeness() for each in outputs), Closeness())
        return Comparison("agree", ties=self._ties + sum(each.ties() for each in doubted))

    def _output(self, name: str) -> "_Floats | _Labels":
        kind = _Floats if self._expected[name].is_float else _Labels
        return kind(self._rule, name, self._got[name], self._reference, self._keep.get(name, True))

    def _is_near(self, name: str) -> bool:
        return self._output(name).fault is None

    def _is_far_off(self, rows: RowSet) -> bool:
        counts = [side[rows.names[0]].array.shape[rows.axis] for side in (self._got, self._expected)]
        return bool(max(counts) - min(counts) > max(_FEW_ROWS, _WIDESPREAD * max(counts)))

    def _explains_rows(self, odd: OddRows) -> bool:
        at_first = len(odd)
        for count, rerun in enumerate(
            itertools.islice(self._reruns.as_given() if odd else (), self._most), 1
        ):
            odd.see(rerun.outputs)
            # Among many nearly equal scores, reruns cannot list every row that may come.
            if len(odd) <= at_first * _may_be_left(count) or not odd.is_steady():
                return True
        return not at_first

    def _is_float32s(self, name: str) -> bool:
        """Whether the rounding of float32 could move an output as far."""
        output = self._output(name)
        assert isinstance(output, _Floats)
        reruns = itertools.islice(self._reference.reruns(()), min(self._most, MARGIN))
        return any(output.fits(each) and output.is_explained(each, 0, 2 * MARGIN) for each in reruns)

    def _unexplained(self, shape: Comparison) -> Comparison:
        return Comparison("untried", _TOO_SLOW) if self._is_cut_short else _recurring(shape, _IF_UNEXPLAINED)


class _Output:
    """One output, and its `fault` before any rerun. One that `is_sure` needs none."""

    fault: Comparison | None = None
    is_sure = False

    def __init__(self, name: str, expected: Tensor) -> None:
        self.name, self._expected = name, expected

    def fits(self, rerun: Rerun) -> bool:
        return (
            self.name in rerun.outputs and rerun.outputs[self.name].array.shape == self._expected.array.shape
        )


class _Floats(_Output):
    """An output that is held to relative errors."""

    def __init__(
        self, rule: ReducedPrecision, name: str, got: Tensor, reference: Expected, kept: Any
    ) -> None:
        super().__init__(name, reference.outputs[name])
        self._errors = errors = Errors(got, self._expected, kept, rule.scales.get(name, Scales()))
        self._kind, self._limits, self._kept = rule.precisions[name], rule.limits_of(name), kept
        self._at_first, label = errors.left, output_label(name)
        if not errors.is_finite:
            self.fault = Comparison("differ", f"{label} has NaN or infinity out of place", name, aspect="nan")
            self.is_sure = True
        elif excess := next(self._excesses(self._limits), None):
            limit = getattr(self._limits, excess.kind)
            digits = 2 if excess.error > 2 * limit else 3
            message = f"{excess.part}{label} is off by {excess.error:.{digits}g} of its size"
            message += f" (allowed for {self._kind}: {limit:.2g})"
            if limit != getattr(LIMITS[self._kind], excess.kind):
                message += f", where other shapes have {rule.usual_error:.1g}"
            absolute = excess.error * float(np.min(excess.size))
            self.fault = Comparison(
                "differ", message, name, absolute, absolute * limit / excess.error, aspect="values"
            )
            self._measured = list(errors.measures())

    def is_explained(self, rerun: Rerun, count: int, margin: float = 2) -> bool:
        """Take out the errors that a rerun has moved about as far, and say whether what is left will do."""
        errors = self._errors
        with np.errstate(all="ignore"):
            moved = np.abs(
                numbers(rerun.outputs[self.name].array, self._expected.array, self._kept)[0] - errors.theirs
            )
            errors.left = np.where(errors.left <= margin * moved, 0, errors.left)
        if next(self._excesses(self._limits), None) is None:
            return True
        if count < _RERUNS:
            return False
        # Of many ties, one may be left.
        at_first = {each.part: each.error for each in self._measured}
        whole, *_ = errors.measures()
        parts = [whole, *(each for each in self._excesses(self._limits) if each.kind == "channel")]
        return all(each.error**2 <= _LEFT_AT_LAST * at_first[each.part] ** 2 for each in parts)

    def is_widespread(self) -> bool:
        limits = ((each, getattr(LIMITS[self._kind], each.kind)) for each in self._measured)
        return any(
            each.error > limit and self._errors.share_that_is_off(each, limit) >= _WIDESPREAD
            for each, limit in limits
        )

    def closeness(self) -> Closeness:
        if self._kind == "int8":
            self._errors.left = (
                self._at_first
            )  # Its errors are large throughout, and a user decides by the worst.
        return self._errors.closeness()

    def ties(self) -> int:
        with np.errstate(all="ignore"):
            scale = np.maximum(np.abs(self._errors.theirs), np.abs(self._errors.theirs).mean())
            return int((self._at_first > self._limits.whole * scale).sum())

    def _excesses(self, limits: Limits) -> Iterator[Excess]:
        return (each for each in self._errors.measures() if each.error > getattr(limits, each.kind))


class _Labels(_Output):
    """An output of integers. One may differ where the reference's margin is so small that a rerun changes it too."""

    def __init__(
        self, rule: ReducedPrecision, name: str, got: Tensor, reference: Expected, kept: Any
    ) -> None:
        super().__init__(name, expected := reference.outputs[name])
        self._left = (got.array != expected.array) & kept
        self._wrong, self._count = (
            int(self._left.sum()),
            int(np.broadcast_to(kept, expected.array.shape).sum()),
        )
        if not self._wrong:
            return
        message = (
            f"{output_label(name)} differs from {reference.name}'s in {self._wrong} of {self._count} elements"
        )
        limit = rule.limits_of(name).agreement
        self.is_sure = name in rule.agreements and self._count - self._wrong < limit * self._count
        if rule.precisions[name] == "int8" and not self.is_sure:
            return  # A quantiser also cuts off what it was not calibrated on, which no margin allows for.
        if self.is_sure:
            message += f", and over all shapes {rule.agreements[name]:.0%} agree (needed: {limit:.0%})"
        else:
            message += f", where the margin is too wide for {rule.precisions[name]}'s rounding"
        self.fault = Comparison("differ", message, name, aspect="values")

    def is_explained(self, rerun: Rerun, count: int) -> bool:
        self._left = self._left & (rerun.outputs[self.name].array == self._expected.array)
        return bool(self._left.sum() <= self._wrong * _may_be_left(count))

    def is_widespread(self) -> bool:
        """Never on one input, where a single label is all of an output. `tightened` pools them."""
        return False

    def closeness(self) -> Closeness:
        same = self._count - self._wrong
        return Closeness(same=same, choices=self._count, labels={self.name: (same, self._count)})

    def ties(self) -> int:
        return self._wrong


def _may_be_left(reruns: int) -> float:
    return max(_LEFT_BY_A_RERUN**reruns, _LEFT_AT_LAST)


def _recurring(fault: Comparison, recurrences: int) -> Comparison:
    return dataclasses.replace(fault, recurrences=recurrences)


def _agreements(passed: Iterable[Closeness]) -> dict[str, float]:
    pooled: dict[str, list[tuple[float, int]]] = {}
    for name, (same, count) in (each for closeness in passed for each in closeness.labels.items()):
        pooled.setdefault(name, []).extend([(same / count, min(count, _LABELS_OF_AN_INPUT))] if count else [])
    return {
        name: sum(share * weight for share, weight in each) / total
        for name, each in pooled.items()
        if (total := sum(weight for _, weight in each)) >= _LABELS_OF_AN_INPUT
    }
