"""The search, on made-up faults whose true extent is known."""

import numpy as np
import pytest
from harness.support import examples
from hypothesis import given
from hypothesis import strategies as st

from everyshape.plan.sizes import plan_probes
from everyshape.search.cost import WorkEstimate
from everyshape.search.cover import Hints, cover
from everyshape.search.generate import generate
from everyshape.search.probe import Probe, make_inputs
from everyshape.search.recipes import declared_ends
from everyshape.search.run import search
from everyshape.search.trials import Outcome, Stopped, Trials
from everyshape.spec.signature import Signature


def plane(h, w, where=()):
    return Signature({"x": "float32[h, w]"}, {"h": h, "w": w}, where)


def planes(longest):
    span = st.tuples(st.integers(0, 3), st.integers(6, longest))
    return st.builds(plane, span, span, st.sampled_from([(), ["w <= h"], ["(h + w) % 3 == 0"]]))


faults = st.builds(
    lambda rule, k: lambda h, w: rule(h, w, k),
    st.sampled_from(
        [
            lambda h, w, k: h % k == 1,
            lambda h, w, k: h * w > 4 * k,
            lambda h, w, k: h == w + k,
            lambda h, w, k: w >= k and h % 2 == 0,
        ]
    ),
    st.integers(2, 6),
)
seeds = st.integers(0, 3)


def searched(signature, kind_at, budget=600, seed=0, hints=None, replay=(), batch=64):
    """`kind_at` gives the kind of outcome at some sizes; True is a mismatch, and False a pass."""

    def attempt(probes):
        kinds = [kind_at(**probe.sizes) for probe in probes[:batch]]
        return [Outcome({True: "mismatch", False: "pass"}.get(kind, kind)) for kind in kinds]

    trials = Trials(signature, attempt)
    found = search(trials, plan_probes(trials.signature, budget, seed, hints or Hints(), replay))
    assert all(probe.sizes in signature.domain for probe in trials.outcomes)
    return found


@examples(60)
@given(planes(60), st.integers(1, 200), seeds)
def test_the_cover_keeps_to_its_budget_and_says_truly_whether_it_is_whole(signature, budget, seed):
    points, whole = cover(signature, budget, seed, Hints())
    assert len({tuple(point.values()) for point in points}) == len(points) <= budget
    assert all(point in signature.domain for point in points)
    assert whole == (len(points) == len(signature.domain.points(10**4)))


def test_the_cover_has_corners_sweeps_and_both_sides_of_a_bound():
    points, _ = cover(plane((1, 50), (1, 10**5)), 400, 0, Hints(bounds={"w": [7777]}, constants=[4242]))
    assert all({"h": h, "w": w} in points for h in (1, 50) for w in (1, 10**5))
    assert {point["h"] for point in points} == set(range(1, 51))
    assert {7776, 7777, 7778, 4241, 4242, 4243} <= {point["w"] for point in points}


@examples(30)
@given(planes(12), faults)
def test_no_fault_escapes_in_a_small_domain(signature, fault):
    found, everywhere = searched(signature, fault, budget=300), signature.domain.points(200)
    assert found.exhaustive
    assert found.shapes == {tuple(p.items()): "mismatch" if fault(**p) else "pass" for p in everywhere}
    failing = sorted((point for point in everywhere if fault(**point)), key=signature.order)
    assert [probe.sizes for probe in found.failures] == failing[:1]


def test_four_hundred_shapes_fit_the_default_budget_and_hypothesis_still_draws():
    found = searched(plane((1, 20), (1, 20)), lambda h, w: False)
    assert (found.exhaustive, len(found.shapes), found.generated) == (True, 400, 200)


@examples(40)
@given(planes(300), faults, st.integers(1, 60), seeds)
def test_no_dim_of_a_counterexample_can_be_lowered(signature, fault, budget, seed):
    found = searched(signature, fault, budget, seed)
    assert len(found.shapes) <= budget
    assert bool(found.failures) == ("mismatch" in found.shapes.values())
    for sizes in (probe.sizes for probe in found.failures):
        lower = [{**sizes, name: size} for name in sizes for size in range(sizes[name])]
        assert found.minimal
        assert fault(**sizes)
        assert not any(point in signature.domain and fault(**point) for point in lower)


def test_a_threshold_deep_in_a_large_range_is_found_and_not_called_proven():
    found = searched(plane((1, 4), (1, 10**6)), lambda h, w: w > 654_321, budget=60)
    assert (found.failures[0].sizes, found.minimal) == ({"h": 1, "w": 654_322}, False)


@examples(20)
@given(planes(300), faults, seeds)
def test_the_same_seed_gives_the_same_result_however_probes_are_batched(signature, fault, seed):
    assert searched(signature, fault, 60, seed, batch=1) == searched(signature, fault, 60, seed, batch=64)


def test_the_seed_alone_decides_what_hypothesis_draws():
    # Another name keeps the first draws from being remembered.
    first, again = (Signature({name: "float32[n]"}, {"n": (1, 10**4)}) for name in "xy")
    assert generate(first, 20, 1) == generate(again, 20, 1) != generate(first, 20, 2)


def test_a_mismatch_outranks_an_error_and_the_smallest_of_each_is_kept():
    found = searched(plane((1, 40), (1, 40)), lambda h, w: "error" if h < 30 else w > 20, budget=120)
    assert [probe.sizes for probe in found.failures] == [{"h": 30, "w": 21}, {"h": 1, "w": 1}]


def test_a_rejected_shape_is_never_a_failure():
    found = searched(plane((1, 6), (1, 6)), lambda h, w: "rejected" if h < w else False, budget=60)
    assert (found.failures, list(found.shapes.values()).count("rejected")) == ([], 15)


def test_a_replayed_counterexample_is_found_where_the_search_alone_misses_it():
    signature, needle = plane((1, 900), (1, 900)), {"h": 613, "w": 289}

    def fault(**sizes):
        return sizes == needle

    assert not searched(signature, fault, budget=30).failures
    replay = [Probe.at(needle)]
    assert searched(signature, fault, budget=30, replay=replay).failures == [Probe.at(needle)]


def test_a_fault_in_the_contents_of_a_mask_is_found_and_replays():
    signature = Signature({"m": "mask[b, n]"}, {"b": (1, 4), "n": (1, 30)})

    def left_padded(probe):
        mask = make_inputs(signature, probe)["m"].array
        return bool(np.any(mask[:, 0] < mask[:, -1]))

    trials = Trials(signature, lambda probes: [Outcome("mismatch" if left_padded(probes[0]) else "pass")])
    (failure,) = search(trials, plan_probes(trials.signature, 30, 0, Hints())).failures
    assert (failure.sizes, failure.contents()["masks"]) == ({"b": 1, "n": 2}, {"m": ["left:1"]})
    assert left_padded(Probe.at(failure.sizes, **failure.contents()))


@pytest.mark.parametrize(
    ("spec", "low", "high"), [("int32[n]:-2..n", -2, 900), ("float16[n]:0.5..2", 0.5, 2)]
)
def test_inputs_are_seeded_and_keep_to_their_values(spec, low, high):
    signature = Signature({"x": spec}, {"n": (1, 900)})
    first, again, other = (
        make_inputs(signature, Probe.at({"n": 900}, seed))["x"].array for seed in (1, 1, 2)
    )
    assert first.dtype.name == spec.partition("[")[0]
    assert low <= first.min() < first.max() <= high
    assert first.tobytes() == again.tobytes() != other.tobytes()


@examples(100)
@given(
    st.sampled_from(["float32[n]:0.5..2", "float16[n]:-1..1", "int64[n]:3..n+3", "uint8[n]:1..9", "bool[n]"]),
    st.lists(
        st.sampled_from(
            ["all:0", "some:nan", "one:-inf", "scale:1e9", "shift:-7", "range:-50:1e3", "repeats", "all:high"]
        ),
        max_size=3,
    ),
    st.integers(0, 9),
)
def test_no_recipe_leaves_a_declared_range(spec, recipe, size):
    signature = Signature({"x": spec}, {"n": (0, 9)})
    probe = Probe.at({"n": size}, 1, values={"x": recipe})
    array = make_inputs(signature, Probe.replaying(probe.sizes, probe.contents()))["x"].array
    low, high = declared_ends(signature.inputs["x"], probe.sizes)
    assert (array.shape, array.dtype.name) == ((size,), signature.inputs["x"].dtype)
    assert np.all((low <= array) & (array <= high))


def test_a_slight_difference_is_no_headline_beside_a_gross_one():
    def attempt(probes):
        gross = probes[0].sizes["h"] > 5
        return [Outcome("mismatch", output="0", aspect="nan" if gross else "values", slight=not gross)]

    failures = search(
        Trials(signature := plane((1, 9), (1, 2)), attempt), plan_probes(signature, 60, 0, Hints())
    ).failures
    assert [probe.sizes["h"] for probe in failures] == [6, 1]


def test_two_errors_are_told_apart_and_shrinking_keeps_each():
    def attempt(probes):
        h, w = probes[0].sizes.values()
        if h >= 30:
            return [Outcome("error", f"Error in Reshape node. Name:'/Reshape_1' Input shape:{{{h},{w}}}")]
        if h >= 20:
            return [Outcome("error", f"Error in Reshape node. Name:'/Reshape_2' Input shape:{{{h}}}")]
        return [Outcome("error", f"k argument [{h}] is too large") if w > 9 else Outcome("pass")]

    trials = Trials(plane((1, 40), (1, 40)), attempt)
    found = search(trials, plan_probes(trials.signature, 120, 0, Hints()))
    assert [probe.sizes for probe in found.failures] == [
        {"h": 1, "w": 10},
        {"h": 20, "w": 1},
        {"h": 30, "w": 1},
    ]


@pytest.mark.parametrize(("counts_reruns", "probes"), [(True, 2), (False, 10)])
def test_a_limit_on_work_counts_the_reruns_that_judging_took(counts_reruns, probes):
    signature = plane((1, 9), (1, 9))
    estimate = WorkEstimate(signature, [(signature.example, 1.0)])
    trials = Trials(signature, lambda _: [Outcome("pass", reruns=3)], estimate)
    with trials.limited(10, counts_reruns), pytest.raises(Stopped):
        list(trials.each([Probe.at(signature.example, seed) for seed in range(20)]))
    assert len(trials.outcomes) == probes
