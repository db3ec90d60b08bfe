"""What a comparator leaves out, and the limits of a reduced precision."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from everyshape.compare.closeness import Closeness
from everyshape.compare.precision import ReducedPrecision
from everyshape.compare.rule import Tolerance
from everyshape.engine.answers import Answer
from everyshape.engine.comparator import Comparator
from everyshape.engine.padding import Padding
from everyshape.problem import InputSpec
from everyshape.protocol.reference import ReferenceOutputs, Rerun
from everyshape.protocol.tensor import Tensor
from everyshape.search.cost import WorkEstimate
from everyshape.search.probe import Probe
from everyshape.spec.signature import Signature

SIGNATURE = Signature({"mask": "mask[1,3]"}, {})
ROW = np.array([[1, 2, 3]], np.float32)
WAVE = np.sin(np.arange(256, dtype=np.float32)).reshape(16, 16)


def compare(got, outputs, lacking=(), **spec):
    spec = InputSpec(SIGNATURE, **spec)
    answers = SimpleNamespace(reference=SimpleNamespace(name="eager"), spec=spec, signature=SIGNATURE)
    reply = ReferenceOutputs({name: Tensor.of(array) for name, array in outputs.items()})
    answers.estimate, answers.is_costly = WorkEstimate(spec.signature), False
    answers.is_sized_by_data = False
    answers.example = Answer(answers, Probe(()), {"mask": Tensor.of(np.array([[1, 1, 0]]))}, reply)
    comparator = Comparator(spec, Padding(answers), Tolerance(atol=1e-3), lacking)
    return comparator.compare([Tensor.of(array) for array in got], answers.example)


@pytest.mark.parametrize(
    ("got", "options", "kind"),
    [
        ([ROW, ROW], {}, "pass"),
        ([ROW, ROW + 1], {}, "mismatch"),
        ([ROW, ROW + 1], {"ignore": ["b"]}, "pass"),
        ([ROW], {"ignore": ["b"]}, "pass"),
        ([ROW], {}, "mismatch"),
        ([ROW + np.float32([0, 0, 9]), ROW], {}, "mismatch"),
        ([ROW + np.float32([0, 0, 9]), ROW], {"ignore_padding": {"a": "mask"}}, "pass"),
        ([ROW + np.float32([0, 9, 0]), ROW], {"ignore_padding": {"a": "mask"}}, "mismatch"),
        ([ROW, ROW + np.float32([0, 0, 9])], {"ignore_padding": {"a": "mask"}}, "mismatch"),
    ],
)
def test_only_what_the_spec_names_is_left_out(got, options, kind):
    assert compare(got, {"a": ROW, "b": ROW}, **options).kind == kind


def test_agreement_on_nan_alone_is_not_judged_and_a_constant_is_marked():
    assert compare([ROW * np.nan], {"a": ROW * np.nan}).kind == "untried"
    assert compare([ROW * 0], {"a": ROW * 0}).constants == (("a", 0.0),)


class Steady:
    """A reference that no rounding moves."""

    name, is_costly, affordable_reruns = "eager", False, 64

    def __init__(self, *reruns):
        self.outputs, self._reruns = {"y": Tensor.of(WAVE)}, reruns

    def rounded_as(self, coarse):
        return self

    def reruns(self, preferred):
        return (Rerun({"y": Tensor.of(array)}, True, False) for array in self._reruns)

    def is_sized_by_data(self):
        return bool(self._reruns)


def reduced(got, precision="float16", reruns=()):
    reference = Steady(*reruns)
    return ReducedPrecision.of({"y": precision}, [reference.outputs]).compare(
        {"y": Tensor.of(got)}, reference, {}
    )[0]


def test_rounding_agrees_and_one_wrong_row_does_not():
    assert reduced(WAVE.astype(np.float16)).verdict == "agree"
    assert reduced(WAVE * 1.02).verdict == "differ"
    assert reduced(WAVE * 1.02, "bfloat16").verdict == "agree"
    assert reduced(np.concatenate([WAVE[:-1], 0 * WAVE[-1:]]), "bfloat16").verdict == "differ"
    assert reduced(np.where(WAVE > 0.999, np.inf, WAVE)).aspect == "nan"


def test_a_row_may_be_missing_only_where_rounding_takes_it_away_too():
    assert reduced(WAVE[:-1]).verdict == "differ"
    assert reduced(WAVE[:-1], reruns=[WAVE] * 12).verdict == "differ"
    assert reduced(WAVE[:-1], reruns=[WAVE, WAVE[:-1]]).verdict == "agree"


def test_a_jump_in_the_error_gives_a_stricter_rule_and_leaves_the_first_as_it_is():
    rule, usual = ReducedPrecision({"y": "float16"}, {}), [Closeness(0.0003)] * 8
    assert rule.tightened(usual) is None
    stricter = rule.tightened([*usual, Closeness(0.008)])
    assert (stricter.limits_of("y").whole, rule.limits_of("y").whole) == (0.004, 0.01)
    with pytest.raises(dataclasses.FrozenInstanceError):
        rule.scales = None


@pytest.mark.parametrize(("precision", "same"), [("float16", 30), ("int8", 15)])
def test_single_labels_are_pooled_over_all_inputs(precision, same):
    rule = ReducedPrecision({"y": precision}, {})
    right, wrong = (Closeness(labels={"y": (count, 1)}) for count in (1, 0))
    assert rule.tightened([right] * 38 + [wrong] * 2) is None
    assert rule.tightened([right] * same + [wrong] * (40 - same)).agreements == {"y": same / 40}
