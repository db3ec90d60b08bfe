"""Inference of the inputs, against references written in numpy, so that no process starts."""

from types import SimpleNamespace

import numpy as np
import pytest

from everyshape.engine.references.base import Reference
from everyshape.evidence import Gap, Missing
from everyshape.infer.draft import from_example
from everyshape.infer.spec import infer
from everyshape.options import Options
from everyshape.protocol.errors import WorkerLost
from everyshape.protocol.example import Dynamic, Example
from everyshape.protocol.reference import Measure, ReferenceOutputs, Survey
from everyshape.protocol.tensor import Tensor


class Accepting(Reference):
    """Takes the shapes for which a function is true."""

    def __init__(self, accepts, work):
        self.cell, self.accepts, self.work = (
            SimpleNamespace(problem=SimpleNamespace(has_torch_model=True)),
            accepts,
            work,
        )

    def open(self):
        raise NotImplementedError

    def run(self, each, until=None, after=None):
        return [ReferenceOutputs({}) for _ in each]

    def survey(self, inputs):
        return Survey(True, True, [])

    def measure(self, inputs):
        is_taken = self.accepts(*(tensor.array.shape for tensor in inputs.values()))
        return Measure(self.work, "float32", True) if is_taken else None


def inferred(accepts, work=1000, options=None, **inputs):
    """Each input is a list of its axes: a size, or a name and a size for a dynamic one."""
    sizes = {
        name: [axis if isinstance(axis, int) else axis[1] for axis in axes] for name, axes in inputs.items()
    }
    dynamic = {
        name: {i: Dynamic(axis[0]) for i, axis in enumerate(axes) if not isinstance(axis, int)}
        for name, axes in inputs.items()
    }
    example = Example({name: Tensor.of(np.ones(shape, np.float32)) for name, shape in sizes.items()}, dynamic)
    return infer(Accepting(accepts, work), from_example(example), options or Options(), [])


def grounds(spec):
    return {each["fact"]: each["ground"] for each in spec.assumptions}


@pytest.mark.parametrize(
    ("size", "period", "work"), [(48, 6, 1e8), (48, 6, 1e3), (110, 11, 1e8), (91, 9, 1e8), (47, 13, 1e3)]
)
def test_a_period_is_learnt_whatever_its_length(size, period, work):
    spec, told = inferred(lambda x: x[1] % period == size % period, work, x=[2, ("t", size)])
    assert grounds(spec)[f"t % {period} == {size % period}"] == "experiment"
    assert {"t": size + period} in spec.signature.domain
    assert told == []


def test_two_inputs_may_share_a_rare_period():
    spec, _ = inferred(lambda x, y: x == y and x[1] % 6 == 0, x=[2, ("t", 48)], y=[2, ("u", 48)])
    assert spec.signature.inputs["y"].text == spec.signature.inputs["x"].text
    assert {"t": 54} in spec.signature.domain


def test_a_tie_is_learnt_and_has_its_ground():
    spec, _ = inferred(
        lambda fine, coarse: fine[1] == 2 * coarse[1], fine=[3, ("wide", 12)], coarse=[3, ("narrow", 6)]
    )
    assert spec.signature.inputs["fine"].text == "float32[3,2*narrow]"
    assert grounds(spec)["wide == 2*narrow"] == "experiment"


def test_a_dim_that_the_reference_holds_fixed_is_an_assumption_and_no_gap():
    spec, told = inferred(lambda x: x[1] == 3, x=[("n", 2), ("c", 3)])
    assert (grounds(spec)["c=3"], list(spec.signature.domain.ranges)) == ("experiment", ["n"])
    assert not [entry for entry in told if isinstance(entry, Gap)]


@pytest.mark.parametrize("work", [1e3, 1e9])
@pytest.mark.parametrize(("size", "stride", "slack"), [(320, 32, 7), (640, 64, 0), (224, 14, 0), (96, 32, 3)])
def test_a_stride_is_learnt_with_the_sizes_that_round_up_to_it(size, stride, slack, work):
    def takes(n):
        return -n % stride <= slack

    spec, _ = inferred(lambda x: takes(x[1]) and takes(x[2]), work, x=[3, ("h", size), ("w", size)])
    whole = spec.whole_domain()
    assert [n for n in range(1, 2000) if {"h": n, "w": size} in whole] == list(filter(takes, range(1, 2000)))


def test_a_smallest_size_is_learnt():
    spec, _ = inferred(lambda x: x[1] >= 400, x=[("batch", 1), ("samples", 16000)])
    assert spec.signature.domain.lowest == {"batch": 1, "samples": 400}


def test_a_dim_ends_only_where_the_model_or_the_user_says_so():
    spec, _ = inferred(lambda x: x[1] <= 50, x=[("batch", 2), ("t", 9)])
    assert (grounds(spec)["t=1..50"], grounds(spec)["batch=1.."]) == ("experiment", "guess")
    assert {"batch": 100_000, "t": 50} in spec.whole_domain()
    spec, _ = inferred(lambda x: True, options=Options(dims={"t": "2..7"}), x=[2, ("t", 5)])
    assert grounds(spec)["t=2..7"] == "declared"


@pytest.mark.parametrize(("highest", "kind"), [(9, Missing.DIM_NEVER_VARIED), (30, Missing.SOME_SIZES)])
def test_a_time_out_is_no_rejection(highest, kind):
    def accepts(x):
        if x[1] > highest or (highest == 9 and x[1] != 9):
            raise WorkerLost("timed out after 1 s", transient=True)
        return True

    spec, told = inferred(accepts, x=[2, ("t", 9)])
    (gap,) = told[:1]
    assert (gap.kind, "timed out after 1 s" in gap.text) == (kind, True)
    assert "experiment" not in grounds(spec).values()


def test_running_out_of_questions_is_a_gap():
    inputs = {f"x{n}": [2, (f"d{n}", 40 + n)] for n in range(24)}
    example = tuple((2, 40 + n) for n in range(24))
    _, told = inferred(lambda *shapes: shapes == example, 1e8, **inputs)
    gaps = [entry for entry in told if isinstance(entry, Gap)]
    assert {gap.kind for gap in gaps} == {Missing.DIM_NEVER_VARIED}
    assert "over 400 calls" in gaps[0].text
