"""The comparison rule on numpy functions. test_verdicts.py has it on real torch."""

import numpy as np
import pytest
from harness.support import examples
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from everyshape.compare import EPSILON, NUDGES, Tolerance, compare, largest_movement, nudge
from everyshape.protocol.tensor import SHAPE_ONLY, Tensor


class Eager:
    """An `Expected` for a numpy function of one input."""

    def __init__(self, x, function=lambda x: x):
        self._x, self._function = Tensor.of(x), function
        self.outputs, self.coarsest = self._run(x), EPSILON.get(self._x.dtype, 0.0)

    def in_float64(self):
        return self._run(self._x.array.astype(np.float64))

    def movement(self):
        rng = np.random.default_rng(0)
        return largest_movement(self.outputs, [self._run(nudge(self._x, rng).array) for _ in range(NUDGES)])

    def _run(self, x):
        return {"0": Tensor.of(self._function(x))}


def verdict(got, reference, **options):
    return compare([Tensor.of(got)], reference, **options).verdict


def normal(seed, size=50, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(size).astype(dtype)


seeds = st.integers(0, 10**6)
places = st.integers(0, 49)
anything = arrays.arrays(
    st.sampled_from(["float16", "float32", "float64", "int64", "bool"]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
)


@examples(100)
@given(anything)
def test_a_tensor_agrees_with_itself_and_with_no_other_shape_or_dtype(x):
    assert verdict(x.copy(), Eager(x)) == "agree"
    assert verdict(x[None], Eager(x)) == "differ"
    assert verdict(np.zeros(x.shape, np.int32), Eager(np.zeros_like(x))) == "differ"


@examples(60)
@given(seeds, st.integers(-20, 20), st.sampled_from([np.float32, np.float64]))
def test_rounding_passes_and_a_small_scaling_fails_at_any_magnitude(seed, exponent, dtype):
    x = normal(seed, dtype=dtype) * dtype(10.0**exponent)
    assert verdict(x / dtype(3) * dtype(3), Eager(x)) == "agree"
    assert verdict(x * dtype(1.0001), Eager(x)) == "differ"


@examples(30)
@given(seeds)
def test_half_floats_may_be_off_by_an_ulp_and_not_by_five_percent(seed):
    x = normal(seed, dtype=np.float16)
    assert verdict(np.nextafter(x, np.float16(9)), Eager(x)) == "agree"
    assert verdict(x * np.float16(1.05), Eager(x)) == "differ"


@examples(60)
@given(seeds, places, st.sampled_from([np.nan, np.inf, -np.inf]))
def test_nan_and_infinity_must_stand_in_the_same_places(seed, place, special):
    x = normal(seed)
    spoilt = np.where(np.arange(50) == place, np.float32(special), x)
    assert verdict(spoilt, Eager(x)) == verdict(x, Eager(spoilt)) == "differ"
    assert verdict(np.nextafter(x, np.float32(9)) + (spoilt - x), Eager(spoilt)) == "agree"


@examples(40)
@given(seeds, places)
def test_one_wrong_element_is_named_even_among_huge_mask_values(seed, place):
    x = np.concatenate([normal(seed), np.full(50, -1e9, np.float32)])
    got = x.copy()
    got[place] += 0.01
    found = compare([Tensor.of(got)], Eager(x))
    assert found.verdict == "differ"
    assert f"in 1 of 100 elements; at [{place}]" in found.message


@examples(40)
@given(st.integers(-(2**63), 2**63 - 2))
def test_integers_match_exactly(value):
    assert verdict(np.array([value + 1]), Eager(np.array([value]))) == "differ"


@examples(40)
@given(seeds)
def test_another_order_of_a_cancelling_sum_passes_and_a_missing_term_fails(seed):
    x = normal(seed, (8, 512))
    x -= x.mean(1, keepdims=True)
    x[:, 0] = x[:, 0] + 1
    x[:, 1] = x[:, 1] - 1
    reference = Eager(x, lambda x: 0.5 + x.cumsum(1)[:, -1])
    assert verdict(0.5 + x[:, ::-1].cumsum(1)[:, -1], reference) == "agree"
    assert verdict(0.5 + x[:, 1:].sum(1), reference) == "differ"


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_ties_are_left_out_and_counted_and_hide_nothing_else(dtype):
    def rounded(values):
        return Eager(np.array(values, np.float32), lambda x: np.round(x).astype(dtype))

    found = compare([Tensor.of(np.array([3, 1, 4], dtype))], rounded([2.5, 1.2, 3.9]))
    assert (found.verdict, found.ties) == ("agree", 1)
    assert verdict(np.array([3, 1, 5], dtype), rounded([2.5, 1.2, 3.9])) == "differ"
    assert verdict(np.array([3, 5, 4], dtype), rounded([2.5, 4.5, 3.9])) == "untried"


def test_a_given_tolerance_overrides_the_rule_both_ways():
    x = normal(0)
    assert verdict(x * np.float32(1.01), Eager(x), tolerance=Tolerance(rtol=0.02)) == "agree"
    assert verdict(np.nextafter(x, np.float32(9)), Eager(x), tolerance=Tolerance(atol=0)) == "differ"


def test_only_kept_positions_count():
    x, wrong = normal(0), np.arange(50) == 7
    assert verdict(x + wrong, Eager(x), keep={"0": ~wrong}) == "agree"
    assert verdict(x + wrong, Eager(x), keep={"0": wrong}) == "differ"


@pytest.mark.parametrize(("claim", "expected"), [([2, np.nan], "agree"), ([2, 4], "differ"), ([2], "differ")])
def test_an_inferred_shape_is_held_to_the_dims_that_it_claims(claim, expected):
    assert compare([Tensor(SHAPE_ONLY, np.array(claim, float))], Eager(normal(0, (2, 3)))).verdict == expected
