"""The comparison of one set of outputs: their forms exactly, and their values against each element's own noise."""

import itertools
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import numpy as np

from everyshape.compare.rows import OddRows, Outputs, RowSet, find_row_sets
from everyshape.compare.suspects import Suspects, own_rounding
from everyshape.compare.usual import UsualNoise, beyond, joined, typical_size
from everyshape.protocol.reference import PERTURBATIONS, CoarseRounding, Rerun
from everyshape.protocol.tensor import SHAPE_ONLY, Tensor
from everyshape.spec.trees import output_label

MOST_RERUNS = len(PERTURBATIONS)
# No error is given up on before the first, and every suspect is followed until the second.
_LEAST_RERUNS, _RERUNS_IN_FULL = 4, 8
# A tie that none of so many reruns has met is taken not to be there.
_RERUNS_WITH_TIES = 24
# A few odd detections are no tie where this many other images have some too.
_OTHER_IMAGES = 2
# Beyond this a number stands for a mask, whose exact size says nothing.
_MASKED = 1e4
# An error below this share of the output's typical size is real, and a poor headline.
_SLIGHT = 1e-3


class Expected(Protocol):
    """The reference's answer for one set of inputs, and the reruns that measure its noise, made only when needed."""

    outputs: Outputs
    # What messages call the reference.
    name: str
    # Whether each rerun takes long enough to be worth sparing.
    is_costly: bool
    # How many of them are worth making.
    affordable_reruns: int

    def reruns(self, preferred: Sequence[Tensor]) -> Iterator[Rerun]:
        """Up to MOST_RERUNS answers with other rounding. Ties go to the `preferred` indices where those are valid."""

    def rounded_as(self, coarse: CoarseRounding) -> "Expected":
        """The same answer, whose reruns have the rounding of a narrower type, in their inputs too."""

    def usual_noise(self, name: str) -> UsualNoise | None:
        """What is known of an output's noise without a rerun."""

    def note_rounding(self, name: str, got: Tensor, places: Any) -> None:
        """Hear that reruns have shown the errors at these flat places of an output to be rounding."""

    def is_sized_by_data(self) -> bool:
        """Whether the inputs' values can decide an output's shape."""

    def check_repeatable(self) -> None:
        """Raises InputError where the reference gives another answer to the same inputs."""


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
    slight: bool = False
    # How many other draws at the same shape must differ too, for this to be more than a tie or an unlucky value.
    recurrences: int = 0
    # Whether the model is so ill-conditioned here that the same graph in float32 may be as far off.
    may_be_float32s: bool = False


class Reruns:
    """The reruns of one comparison, each made once. The outputs in `row_sets` come in the reference's order."""

    def __init__(self, reference: Expected, indices: Sequence[Tensor]) -> None:
        self.reference, self._indices = reference, indices
        self.row_sets: list[RowSet] = []
        self._made: list[Rerun] = []
        self._more: Iterator[Rerun] | None = None

    def __iter__(self) -> Iterator[Rerun]:
        for rerun in self.as_given(is_last_use=True):
            fitting = (rows for rows in self.row_sets if rows.fits(rerun.outputs))
            arranged = [rows.arranged(rerun.outputs)[0] for rows in fitting]
            yield rerun._replace(outputs=dict(ChainMap(*arranged, rerun.outputs)))

    def as_given(self, is_last_use: bool = False) -> Iterator[Rerun]:
        yield from list(self._made)
        self._more = self._more or itertools.islice(self.reference.reruns(self._indices), MOST_RERUNS)
        for rerun in self._more:
            # Large outputs would fill the memory.
            self._made += [] if is_last_use else [rerun]
            yield rerun


def compare(
    got: Sequence[Tensor],
    reference: Expected,
    tolerance: Tolerance | None = None,
    keep: Mapping[str, Any] | None = None,
    expects_ties: bool = True,
) -> Comparison:
    """Compare outputs. `keep` maps one to the positions that count, or to None to leave the whole output out.

    Without `expects_ties`, a gross error is not given the many reruns that it takes to rule out a tie.
    """
    keep = keep or {}
    if len(got) != len(reference.outputs):
        message = f"the graph gives {len(got)} outputs; {reference.name} gives {len(reference.outputs)}"
        return Comparison("differ", message, aspect="count")
    ours = {
        name: actual
        for name, actual in zip(reference.outputs, got, strict=True)
        if keep.get(name, True) is not None
    }
    reruns = Reruns(reference, [tensor for tensor in got if tensor.array.dtype.kind == "i"])
    moved, few = 0, dict[str | None, tuple[int, int]]()
    # With few reruns to spend, or none that would have the same shape, such ties cannot be met by chance.
    if reference.is_costly or reference.is_sized_by_data():
        whole = {name: tensor for name, tensor in ours.items() if name not in keep}
        for rows in find_row_sets(whole, reference.outputs):
            odd, first = OddRows(rows, whole), rows.names[0]
            if items := odd.items_with_a_few():
                few.update(dict.fromkeys(rows.names, items))
            likeness = _compare_rows(rows, odd, whole, reruns, expects_ties)
            if likeness == "other" and (
                different := other_form(first, whole[first], reference.outputs[first], reference.name)
            ):
                return _unless_a_rare_tie(different, few)
            if likeness == "same":
                arranged, count = rows.arranged(whole)
                ours, moved = {**ours, **arranged}, moved + count
                reruns.row_sets.append(rows)
    for name, actual in ours.items():
        if different := other_form(name, actual, reference.outputs[name], reference.name):
            if different.aspect == "shape" and expects_ties and _is_a_tied_shape(name, actual, reruns):
                return Comparison("untried", f"rounding decides the shape of {output_label(name)}")
            return _unless_a_rare_tie(different, few)
    found = [
        Suspects(name, actual, reference.outputs[name], places)
        for name, actual in ours.items()
        if actual.dtype != SHAPE_ONLY
        and len(places := _suspicious(name, actual, keep.get(name, True), reference, tolerance))
    ]
    if tolerance is not None:
        for suspects in (each for each in found if each.expected.is_float):
            magnitudes = np.abs(suspects.expected.array.reshape(-1)[suspects.places].astype(np.float64))
            suspects.allowed = tolerance.atol + tolerance.rtol * magnitudes
            return _differ(suspects, reference.name)
    doubted = [suspects.places for suspects in found]
    if found and not _explain(found, reruns, expects_ties):
        return Comparison(
            "untried", "the outputs differ as a tie could make them, and reruns of the model could not tell"
        )
    for suspects, places in zip(found, doubted, strict=True):
        if not (len(suspects) or suspects.ties):
            reference.note_rounding(suspects.name, suspects.got, places)
        if not len(suspects) and suspects.repeats_a_choice():
            message = f"{output_label(suspects.name)} has an index twice in a row, where {reference.name} has each once"
            return Comparison("differ", message, suspects.name, aspect="values")
    wrong = [_unless_a_rare_tie(_differ(each, reference.name), few) for each in found if len(each)]
    agree = Comparison("agree", ties=moved + sum(suspects.ties for suspects in found))
    return min(
        wrong,
        key=lambda each: (each.verdict != "differ", each.recurrences, each.aspect != "nan", each.slight),
        default=agree,
    )


def _unless_a_rare_tie(different: Comparison, few: Mapping[str | None, tuple[int, int]]) -> Comparison:
    """A few odd detections among many must show in other images too. `few` counts images with any, and without."""
    if different.output not in few or different.aspect not in ("values", "shape"):
        return different
    with_any, without = few[different.output]
    if without > max(with_any, _OTHER_IMAGES):
        return Comparison(
            "untried", "a few detections differ in a few images of the batch, as ties make them"
        )
    return replace(different, recurrences=_OTHER_IMAGES)


def relative_error(got: Tensor, expected: Tensor) -> float:
    """A rough measure of whether two tensors are the same one, at any precision. It is no verdict on a graph."""
    ours, theirs = (
        np.nan_to_num(t.array.astype(np.float64)).clip(-_MASKED, _MASKED) for t in (got, expected)
    )
    return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) + 1e-30))


def other_form(name: str, got: Tensor, expected: Tensor, reference: str) -> Comparison | None:
    label, shape = output_label(name), expected.array.shape
    if got.dtype == SHAPE_ONLY:
        claim = got.array
        if claim.ndim == 0 or (len(claim) == len(shape) and np.all(np.isnan(claim) | (claim == shape))):
            return None
        sizes = ", ".join("?" if np.isnan(size) else f"{size:g}" for size in claim)
        return Comparison(
            "differ", f"{label} is inferred as ({sizes}); {reference} has {shape}", name, aspect="claim"
        )
    if got.array.shape != shape:
        return Comparison(
            "differ", f"{label} has shape {got.array.shape}; {reference} has {shape}", name, aspect="shape"
        )
    if got.dtype != expected.dtype:
        message = f"{label} has dtype {got.dtype}; {reference} has {expected.dtype}"
        return Comparison("differ", message, name, aspect="dtype")
    return None


def _compare_rows(
    rows: RowSet, odd: OddRows, got: Outputs, reruns: Reruns, expects_ties: bool
) -> Literal["same", "other", "unknown"]:
    """The rows are the same where each that only one side has comes and goes with rounding.

    Where the counts are equal it is enough that most rows match, since the rest are then compared in place.
    """
    reference, name = reruns.reference, rows.names[0]
    shape = reference.outputs[name].array.shape
    if got[name].array.shape == shape:
        return "same" if len(odd) <= math.prod(shape[: rows.axis + 1]) else "unknown"
    if not (expects_ties and reference.is_sized_by_data()):
        return "unknown"
    reference.check_repeatable()
    for count, rerun in enumerate(reruns.as_given(), 1):
        odd.see(rerun.outputs)
        if not odd:
            return "same"
        if _is_enough(count, rerun):
            return "other" if odd.is_steady() else "unknown"
        if count >= reference.affordable_reruns:
            break
    return "unknown"


def _is_enough(count: int, rerun: Rerun) -> bool:
    """Whether so many reruns rule out a tie that none of them met."""
    return count >= (_RERUNS_WITH_TIES if rerun.can_jump else _RERUNS_IN_FULL)


def _is_a_tied_shape(name: str, got: Tensor, reruns: Reruns) -> bool:
    """Whether other rounding gives this shape too, as when a length is rounded up."""
    reference = reruns.reference
    if not reference.is_sized_by_data():
        return False
    reference.check_repeatable()
    sizes, changed = [reference.outputs[name].array.size], False
    for count, rerun in enumerate(reruns, 1):
        if name in rerun.outputs and rerun.outputs[name].array.ndim == got.array.ndim:
            sizes.append(rerun.outputs[name].array.size)
        changed = min(sizes) < max(sizes)
        if changed and min(sizes) <= got.array.size <= max(sizes) and got.array.size != sizes[0]:
            return True
        if count >= reference.affordable_reruns:
            return bool(changed)
        if _is_enough(count, rerun) and not changed:
            break
    return False


def _suspicious(
    name: str, got: Tensor, counted: Any, reference: Expected, tolerance: Tolerance | None
) -> Any:
    """The flat places of the elements that cannot be accepted at sight."""
    expected = reference.outputs[name]
    if not expected.is_float:
        return np.flatnonzero((got.array != expected.array) & counted)
    relative, absolute = (tolerance.rtol, tolerance.atol) if tolerance else own_rounding(expected.dtype)
    blocks = beyond(got, expected, counted, relative, absolute)
    first = list(itertools.islice(blocks, 1))
    if first and tolerance is None and (usual := reference.usual_noise(name)):
        return usual.doubts(got, expected, counted, relative, absolute)
    return joined(itertools.chain(first, blocks))


def _explain(found: Sequence[Suspects], reruns: Reruns, expects_ties: bool) -> bool:
    """Rerun the reference until every suspect is explained, or no more can be. False where that would take too long."""
    reference = reruns.reference
    is_hasty = reference.is_costly and not expects_ties
    if is_hasty and any(suspects.is_gross() for suspects in found):
        return True
    if not is_hasty and any(suspects.may_be_random() for suspects in found):
        reference.check_repeatable()
    can_jump, count, misshapen = False, 0, 0
    for rerun in reruns:
        can_jump |= rerun.can_jump
        # Where rounding changes an output's length, that rerun shows nothing of its noise.
        if reference.is_sized_by_data() and not any(each.fits(rerun) for each in found):
            misshapen += 1
            if misshapen >= min(reference.affordable_reruns, _RERUNS_IN_FULL) and not count:
                return any(suspects.is_gross() for suspects in found)
            continue
        count += 1
        for suspects in found:
            suspects.see(rerun)
            suspects.excuse_strays()
            if count in (1, _RERUNS_IN_FULL):
                suspects.thin_out(can_jump and count > 1)
        # A repeated index may be valid, which only a rerun that repeats one too can show.
        if not any(len(suspects) or suspects.repeats_a_choice() for suspects in found):
            return True
        is_pinned = all(suspects.may_be_pinned() for suspects in found if len(suspects))
        is_patient = (count < _LEAST_RERUNS and not is_hasty) or (expects_ties and (can_jump or is_pinned))
        if not is_patient and any(suspects.is_hopeless(count) for suspects in found):
            return True
        if count + misshapen >= max(reference.affordable_reruns, 0 if can_jump else _LEAST_RERUNS):
            if count < _RERUNS_WITH_TIES:
                return any(suspects.is_gross() for suspects in found)
            break
    for suspects in found:
        suspects.excuse_the_countless()
    return True


def _differ(suspects: Suspects, reference: str) -> Comparison:
    expected, special = suspects.expected, np.isinf(suspects.errors)
    worst = int(np.argmax(suspects.errors))
    index = tuple(int(i) for i in np.unravel_index(suspects.places[worst], expected.array.shape))
    ours, theirs = suspects.got.array[index].item(), expected.array[index].item()
    error = allowed = None
    what, count, slight = "differs", len(suspects), False
    if expected.is_float:
        digits = next((n for n in range(3, 17) if f"{ours:.{n}g}" != f"{theirs:.{n}g}"), 17)
        ours, theirs = f"{ours:.{digits}g}", f"{theirs:.{digits}g}"
        if special.any():
            what, count = "has NaN or infinity out of place", int(special.sum())
        else:
            error, allowed = float(suspects.errors[worst]), float(suspects.allowed[worst])
            shown = (
                (f"{error:.2g}", f"{allowed:.1g}")
                if error > 2 * allowed
                else (f"{error:.3g}", f"{allowed:.3g}")
            )
            what = "differs by up to {} (allowed: {})".format(*shown)
            slight = error < _SLIGHT * max(typical_size(expected.array), _SLIGHT)
    total = min(count * suspects.stands_for, expected.array.size)
    about = "about " if total > count else ""
    share = f"{about}{total} of {expected.array.size}"
    message = (
        f"{output_label(suspects.name)} {what} in {share} elements; "
        f"at {list(index)} it is {ours} and {reference} has {theirs}"
    )
    aspect = "nan" if expected.is_float and special.any() else "values"
    return Comparison("differ", message, suspects.name, error, allowed, aspect=aspect, slight=slight)
