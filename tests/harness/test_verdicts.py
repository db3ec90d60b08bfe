"""The engine on real torch and onnxruntime: it fails what is wrong, and passes what is right."""

import pytest
from harness.support import OWN_CASES, by_name, run_cases

from everyshape.engine.workspace import Workspace
from everyshape.options import Options

PLANTED = OWN_CASES / "planted"


@pytest.fixture(scope="module")
def results(workspace):
    return by_name(run_cases(workspace, PLANTED, "floor_shape/ceil_by_negation"))


def test_a_correct_export_passes_at_every_shape(results):
    for name in ("affine", "SameMaths"):
        assert results[name].status == "pass"
        assert {"run": 30, "failed": 0, "exhaustive": True}.items() <= results[name].shapes.items()
    assert results["affine"].graph_dims == {"x": ["n", 4]}


def test_a_silent_fault_is_shrunk_to_its_smallest_size(results):
    found = results["ceil_by_negation"]
    assert (found.status, found.counterexample) == ("mismatch", {"batch": 1, "t": 5})
    assert found.message == "output 0 has shape (1, 4, 4); eager has (1, 8, 4)"
    assert results["NonNegativeDividend"].status == "pass"


def test_a_workaround_that_is_right_at_the_export_shape_only_is_caught(results):
    found = results["WrongPastTwenty"]
    assert found.example["n"] <= 20
    assert (found.status, found.counterexample, found.nearest_pass) == ("mismatch", {"n": 21}, {"n": 20})


@pytest.mark.parametrize(
    ("name", "verdict", "cause"),
    [
        ("altered_constant", "mismatch", "differs by up to"),
        ("WrongDtype", "mismatch", "has dtype float64; eager has float32"),
        ("ExtraOutput", "mismatch", "the graph gives 2 outputs; eager gives 1"),
        ("unknown_operator", "fail at load", "NoSuchOperator"),
        ("OtherParameters", "invalid", "unmatched: linear.bias"),
        ("random_output", "invalid", "not deterministic"),
        ("only_nan", "inconclusive", "only NaN"),
        ("one_size", "inconclusive", "only one size of n, 6"),
    ],
)
def test_each_planted_fault_gets_its_verdict(results, name, verdict, cause):
    assert results[name].verdict == verdict
    assert cause in results[name].message


def test_shapes_that_eager_rejects_are_counted_and_are_no_finding(results):
    found = results["even_sizes"]
    assert (found.status, found.shapes["run"], found.shapes["rejected"]) == ("pass", 10, 10)


def test_a_mask_value_hides_no_error(results):
    """A tolerance scaled by the tensor's largest value would allow thousands here."""
    found = results["scale_before_mask"]
    assert found.status == "mismatch"
    assert found.difference["allowed"] < 1e-3 < found.difference["error"] < 10


def test_a_module_that_differs_in_float64_hides_no_error(results):
    """Its float64 run is off by about 3, which a pure float64 reference would take for noise."""
    found = results["epsilon_of_dtype"]
    assert (found.status, found.counterexample) == ("mismatch", {"n": 6})
    assert found.difference["allowed"] < 1e-3 < found.difference["error"] < 1


def test_rounding_in_a_long_sum_is_no_alarm(results):
    assert results["cancelling_sum"].status == "pass"


def test_rounding_in_a_fourier_round_trip_is_no_alarm(workspace):
    assert run_cases(workspace, "signal/rfft2_round_trip", exporter=["dynamo"])[0].status == "pass"


def test_the_same_seed_gives_the_same_results(workspace, results):
    again = by_name(run_cases(workspace, PLANTED / "affine.py", PLANTED / "cancelling_sum.py", jobs=2))
    assert again == {name: results[name] for name in again}


@pytest.mark.slow
def test_spawned_workers_give_the_same_result_as_forked_ones(results, monkeypatch):
    monkeypatch.setenv("EVERYSHAPE_START_METHOD", "spawn")
    with Workspace(Options(shapes=60, diagnose=False)) as spawning:
        assert run_cases(spawning, PLANTED / "epsilon_of_dtype.py") == [results["epsilon_of_dtype"]]
