"""What a comparator leaves out, and the limits of a reduced precision."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from everyshape.compare.precision import Closeness, ReducedPrecision
from everyshape.compare.rule import Tolerance
from everyshape.engine.answers import Answer
from everyshape.engine.comparator import Comparator
from everyshape.engine.padding import Padding
from everyshape.problem import InputSpec
from everyshape.protocol.reference import ReferenceOutputs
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


def reduced(got, precision="float16", is_sized_by_data=False):
    expected = {"y": Tensor.of(WAVE)}
    rule = ReducedPrecision.of(precision, expected, "eager")
    return rule.compare([Tensor.of(got)], expected, {}, lambda *_: {}, is_sized_by_data)[0]


def test_rounding_agrees_and_one_wrong_row_does_not():
    assert reduced(WAVE.astype(np.float16)).verdict == "agree"
    assert reduced(WAVE * 1.02).verdict == "differ"
    assert reduced(WAVE * 1.02, "bfloat16").verdict == "agree"
    assert reduced(np.concatenate([WAVE[:-1], 0 * WAVE[-1:]]), "bfloat16").verdict == "differ"
    assert reduced(np.where(WAVE > 0.999, np.inf, WAVE)).aspect == "nan"


def test_a_shape_that_rounding_may_decide_is_not_judged():
    assert (reduced(WAVE[:-1]).verdict, reduced(WAVE[:-1], is_sized_by_data=True).verdict) == (
        "differ",
        "untried",
    )


def test_a_jump_in_the_error_gives_a_stricter_rule_and_leaves_the_first_as_it_is():
    rule, usual = ReducedPrecision.of("float16", {}, "eager"), [Closeness(0.0003)] * 8
    assert rule.tightened(usual) is None
    assert (rule.tightened([*usual, Closeness(0.008)]).limits.whole, rule.limits.whole) == (0.004, 0.01)
    with pytest.raises(dataclasses.FrozenInstanceError):
        rule.limits = None
