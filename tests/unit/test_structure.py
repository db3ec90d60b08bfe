"""Drawn values keep the traits of their spec, whatever recipe is applied."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from everyshape.search.probe import Probe, make_inputs
from everyshape.spec.errors import InputError
from everyshape.spec.signature import Signature

HOLDS = {
    "unique has_low ascending int64[n]:0..t-1": lambda x, t: (
        x[0] == 0 and (np.diff(x) > 0).all() and x[-1] < t
    ),
    "unique has_low has_high ascending int32[n+1]:0..t": lambda x, t: (
        (x[0], x[-1]) == (0, t) and (np.diff(x) > 0).all()
    ),
    "has_high descending int64[n]:1..t": lambda x, t: x[0] == t and (np.diff(x) <= 0).all() and x[-1] >= 1,
    "groups int64[n]:0..n-1": lambda x, t: x[0] == 0 and set(np.diff(x)) <= {0, 1},
    "parts int64[n]:1..t": lambda x, t: x.sum() == t and x.min() >= 1,
    "parts int64[n,3]:2..4*t": lambda x, t: x.prod(1).sum() == 4 * t and not (x[:, 1:] % 2).any(),
    "boxes float32[n,4]:0..640": lambda x, t: (x[:, 2:] > x[:, :2]).all(),
    "int64[n]:8000|16000": lambda x, t: set(x) <= {8000, 16000},
}


@pytest.mark.parametrize("spec", HOLDS)
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.integers(1, 20), st.integers(1, 40), st.sampled_from([(), ("repeats",), ("all:0",), ("some:high",)])
)
def test_a_trait_holds_at_every_size(spec, n, t, recipe):
    signature = Signature({"x": spec, "y": "float32[t]"}, {"n": (1, 20), "t": (1, 40)})
    sizes = signature.domain.nearest({"n": n, "t": t})
    assert HOLDS[spec](make_inputs(signature, Probe.at(sizes, values={"x": recipe}))["x"].array, sizes["t"])


def test_a_recipe_may_leave_the_structure_or_the_range():
    signature = Signature({"x": "ascending int64[n]:0..99"}, {"n": (30, 30)})

    def drawn(*recipe):
        return make_inputs(signature, Probe.at({"n": 30}, values={"x": recipe}))["x"].array

    assert (np.diff(drawn("loose")) < 0).any()
    assert (drawn("one:-1").min(), drawn("one:-1", "beyond").min()) == (0, -1)


@pytest.mark.parametrize(
    ("spec", "phrase"),
    [
        ("sorted int64[n]", "unknown word 'sorted'"),
        ("boxes float32[n,5]", "a last axis of 4"),
        ("parts float32[n]", "integers with a range"),
        ("ascending mask[2,n]", "only numbers along an axis"),
        ("int64[n]:1|x", "like 8000"),
    ],
)
def test_a_trait_that_cannot_hold_is_refused(spec, phrase):
    with pytest.raises(InputError, match=phrase):
        Signature({"x": spec}, {"n": (1, 4)})
