"""The comparison rule on numpy functions. tests/verdicts has it on real torch."""

import numpy as np
import pytest
from harness.support import examples
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from everyshape.compare.rule import MOST_RERUNS, Tolerance, compare
from everyshape.compare.usual import UsualNoise
from everyshape.protocol.reference import Rerun
from everyshape.protocol.tensor import SHAPE_ONLY, Tensor


class Eager:
    """An `Expected` for a numpy function of one input, whose reruns move that input by up to one step."""

    name = "eager"

    def __init__(self, x, function=lambda x: x, can_jump=False, usual=False, is_costly=False):
        self._x, self._function, self._can_jump = x, function, can_jump
        self.outputs, self.count = {"0": Tensor.of(function(x))}, 0
        moved = (
            [rerun.outputs["0"] for rerun, _ in zip(self.reruns(()), range(12), strict=False)]
            if usual
            else []
        )
        self._usual, self.count = UsualNoise.measure(self.outputs["0"], moved, is_costly), 0

    def reruns(self, preferred):
        x, rng = self._x, np.random.default_rng(0)
        for _ in range(MOST_RERUNS if x.dtype.kind == "f" else 0):
            self.count += 1
            with np.errstate(all="ignore"):
                moved = (x * (1 + np.finfo(x.dtype).eps * rng.uniform(-1, 1, x.shape))).astype(x.dtype)
            yield Rerun({"0": Tensor.of(self._function(moved))}, self._can_jump, orders=False)

    is_costly, affordable_reruns = False, 1000

    def usual_noise(self, name):
        return self._usual

    def note_rounding(self, name, got, places):
        pass

    def is_sized_by_data(self):
        return self._can_jump

    def check_repeatable(self):
        pass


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
def test_a_tie_excuses_its_other_side_and_nothing_else(dtype):
    rounded = Eager(np.array([2.5, 1.2, 3.9], np.float32), lambda x: np.round(x).astype(dtype), can_jump=True)
    found = compare([Tensor.of(np.array([3, 1, 4], dtype))], rounded)
    assert (found.verdict, found.ties) == ("agree", 1)
    assert (
        verdict(np.array([3, 1, 5], dtype), rounded)
        == verdict(np.array([4, 1, 4], dtype), rounded)
        == "differ"
    )


@examples(10)
@given(seeds)
def test_large_movements_with_no_gap_between_them_are_noise_even_where_a_tie_is_possible(seed):
    x = normal(seed, (1000, 64))

    def steep(x, shift=0.0):
        return (2 + np.sin((x.sum(1, dtype=np.float64) + shift) * 20_000)).astype(np.float32)

    reference = Eager(x, steep, can_jump=True)
    assert verdict(steep(x, normal(seed + 1, 1000) * 5e-7), reference) == "agree"
    assert verdict(steep(x, 2e-5), reference) == "differ"


def test_noise_as_wide_as_a_jump_is_accepted_in_every_one_of_many_elements():
    """As behind a resize of a 4K image, where some elements' reruns lie too densely for any to stand alone."""

    class Noisy(Eager):
        def reruns(self, preferred):
            for seed in range(36):
                strength = 4 if seed % 8 == 7 else 1
                yield Rerun({"0": Tensor.of(moved(seed, 3e-4 * strength))}, True, False, strength)

    def moved(seed, by):
        return x + np.random.default_rng(seed).uniform(-by, by, x.shape).astype(np.float32)

    x = np.full(60_000, 0.07, np.float32)
    assert verdict(moved(100, 2e-4), Noisy(x)) == "agree"
    assert verdict(moved(100, 4e-3), Noisy(x)) == "differ"


def test_a_row_on_a_threshold_may_be_there_or_not():
    kept = Eager(np.array([1.0, 2.0, 0.5], np.float32), lambda x: x[x > 1], can_jump=True)
    assert verdict(np.array([1.0, 2.0], np.float32), kept) == "agree"
    assert verdict(np.array([1.0, 2.0, 0.5], np.float32), kept) == "differ"


def test_a_length_that_rounding_decides_is_not_judged():
    def spread(x):
        return np.linspace(0, 1, 3000 + int(x[0] > 1), dtype=np.float32)

    assert verdict(spread([2]), Eager(np.ones(1, np.float32), spread, can_jump=True)) == "untried"


def test_rounding_in_masked_elements_excuses_no_other():
    x = np.concatenate([normal(0), np.full(50, -1e9, np.float32)])
    assert verdict(np.nextafter(x, np.float32(0)), Eager(x, usual=True)) == "agree"
    assert (
        verdict(
            np.nextafter(x, np.float32(0)) + (np.arange(100) == 3) * np.float32(1e-4), Eager(x, usual=True)
        )
        == "differ"
    )


def test_usual_noise_is_accepted_without_a_rerun_and_a_gross_error_takes_few():
    x, weights = normal(0, (40, 64)), normal(1, (64, 8))
    reference = Eager(x, lambda x: x @ weights, usual=True)
    assert verdict((x.astype(float) @ weights).astype(np.float32), reference) == "agree"
    assert reference.count <= 2
    assert verdict(x @ weights + 1, reference) == "differ"
    assert reference.count <= 6


def test_a_stray_element_may_pass_its_noise_a_little_but_a_crowd_may_not():
    x = np.linspace(1, 2, 1024, dtype=np.float32)

    def off_by(steps, count):
        return np.where(np.arange(1024) < count, x * np.float32(1 + steps * 2.0**-23), x)

    assert verdict(off_by(14, 3), Eager(x)) == "agree"
    assert verdict(off_by(14, 40), Eager(x)) == verdict(off_by(40, 1), Eager(x)) == "differ"


def test_a_gross_error_takes_few_reruns_where_no_tie_is_expected():
    x = normal(0)
    patient, hurried = (Eager(x, np.abs, can_jump=True) for _ in range(2))
    assert verdict(x + 9, patient) == verdict(x + 9, hurried, expects_ties=False) == "differ"
    assert (patient.count, hurried.count) == (MOST_RERUNS, 4)


def test_a_costly_model_takes_no_rerun_for_its_noisier_rows_and_still_shows_a_fault():
    x = normal(0, (64, 32))
    x[:2] *= 30
    weights = normal(1, (32, 8))
    reference = Eager(x, lambda x: x @ weights, usual=True, is_costly=True)
    right = reference.outputs["0"].array
    assert verdict(right + (np.arange(64) < 2)[:, None] * np.float32(4e-5), reference) == "agree"
    assert reference.count == 0
    assert verdict(right + np.float32(4e-5), reference) == "differ"


def test_a_misplaced_infinity_is_the_headline_beside_a_tiny_difference():
    x = normal(0)
    found = compare(
        [Tensor.of(np.where(np.arange(50) == 9, np.float32(-np.inf), x * np.float32(1.0001)))], Eager(x)
    )
    assert "NaN or infinity out of place in 1 of 50 elements; at [9]" in found.message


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


def test_an_element_that_a_clamp_holds_through_many_reruns_is_still_given_them_all():
    class MostlyClamped(Eager):
        def reruns(self, preferred):
            for count in range(MOST_RERUNS):
                yield Rerun({"0": Tensor.of(np.float32([1e-3 * (count == 40)]))}, False, orders=False)

    clamped = MostlyClamped(np.zeros(1, np.float32))
    assert [verdict(np.float32([got]), clamped) for got in (1e-3, 0.1)] == ["agree", "differ"]
