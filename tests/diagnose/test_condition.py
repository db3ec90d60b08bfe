"""Conditions, against a runtime that fails wherever a known expression holds."""

import itertools
import random

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._sympy.functions import FloorDiv

from everyshape.diagnose.condition import find_condition
from everyshape.plan.sizes import plan_probes
from everyshape.search.cover import Hints
from everyshape.search.run import search
from everyshape.search.trials import Outcome, Trials
from everyshape.spec.expression import Expression
from everyshape.spec.signature import Signature
from everyshape.worker.spelling import spell

SMALL = {"batch": (1, 4), "t": (1, 60)}
IMAGES = {"batch": (1, 3), "h": (4, 40), "w": (4, 40)}
LARGE = {"batch": (1, 64), "t": (1, 100_000)}


def diagnosed(fails, dims, most=1600, where=(), seed=0):
    signature = Signature({"x": f"float32[{', '.join(dims)}]"}, dims, where)
    trials = Trials(signature, lambda probes: [Outcome("mismatch" if fails(p) else "pass") for p in probes])
    failures = search(trials, plan_probes(signature, 600, seed, Hints())).failures
    return find_condition(trials, failures[0], [], most) if failures else None


def wherever(text):
    expression = Expression(text)
    return lambda probe: expression.holds(probe.sizes)


@pytest.mark.parametrize(
    ("truth", "dims"),
    [
        ("t % 4 != 0", SMALL),
        ("t > 56", SMALL),
        ("t == 1", SMALL),
        ("batch == 1 and t % 2 == 0", SMALL),
        ("t == 13 or t == 26 or t == 47", SMALL),
        ("batch != 1 and (t < 9 or t > 30)", SMALL),
        ("h % 4 != 0 or w % 4 != 0", IMAGES),
        ("h == w", IMAGES),
        ("h > w", IMAGES),
        ("h == 2 * w", IMAGES),
        ("h * w > 600", IMAGES),
        ("h < 8 or h > 15 or w < 6 or w > 11", IMAGES),
        ("t > 73210", LARGE),
        ("t % 97 == 13", LARGE),
        ("batch > 32 and t > 4096", LARGE),
    ],
)
def test_the_condition_is_the_planted_one(truth, dims):
    assert diagnosed(wherever(truth), dims).condition == truth


def test_a_fault_at_every_shape_has_a_condition_that_always_holds():
    assert diagnosed(lambda probe: True, IMAGES).condition == "batch >= 1"


def test_shapes_outside_the_domain_do_not_complicate_it():
    assert diagnosed(wherever("h > w - 1"), IMAGES, where=["h <= w"]).condition == "h == w"


@pytest.mark.parametrize(("dims", "share"), [(SMALL, 0.3), (IMAGES, 0.05), (LARGE, 0.01)])
def test_scattered_failures_get_no_condition(dims, share):
    found = diagnosed(lambda probe: random.Random(str(probe.shape)).random() < share, dims)
    assert found.condition is None
    assert found.note.startswith("no condition")


def test_a_fault_that_depends_on_contents_gets_no_condition():
    found = diagnosed(lambda probe: probe.seed == 0 and probe.sizes["t"] > 30, SMALL)
    assert found.condition is None
    assert "contents" in found.note


def test_a_condition_that_was_not_tried_everywhere_says_so():
    assert diagnosed(wherever("t > 56"), SMALL).note is None
    assert "the ranges hold more" in diagnosed(wherever("t > 73210"), LARGE).note


comparisons = st.one_of(
    st.builds(
        "{} {} {}".format, st.sampled_from("hw"), st.sampled_from(["<", ">", "==", "!="]), st.integers(4, 40)
    ),
    st.builds("{} % {} == {}".format, st.sampled_from("hw"), st.integers(2, 9), st.integers(0, 1)),
    st.sampled_from(["batch == 1", "h == w", "h < w", "h + w > 50"]),
)
truths = st.recursive(
    comparisons,
    lambda parts: st.builds("({} {} {})".format, parts, st.sampled_from(["and", "or"]), parts),
    max_leaves=3,
)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(truths)
def test_a_condition_is_never_wrong_where_the_domain_can_be_enumerated(truth):
    found = diagnosed(wherever(truth), IMAGES, most=4800)
    if found and found.condition:
        given_, real = Expression(found.condition), Expression(truth)
        for row in itertools.product(*(range(low, high + 1) for low, high in IMAGES.values())):
            sizes = dict(zip(IMAGES, row, strict=True))
            assert given_.holds(sizes) == real.holds(sizes), (found.condition, sizes)


def test_a_remainder_that_the_model_works_out_by_division_is_spelt_as_one():
    n = sympy.Symbol("n", integer=True, positive=True)
    assert spell(n - 8 * FloorDiv(n, 8)) == "(n % 8)"
    assert "%" not in spell(n - 4 * FloorDiv(n, 8))
