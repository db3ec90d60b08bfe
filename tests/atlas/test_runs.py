"""Cases of the atlas go through the real exporters and runtime as any case does."""

import pytest
from harness.support import ROOT, Command, by_name, run_cases

from everyshape.engine.workspace import Workspace
from everyshape.options import Options
from everyshape.report.terminal import detail
from everyshape.results.record import Record

OPERATORS = ["op/cross", "op/split", "op/nn.functional.logsigmoid", "op/linalg.inv", "op/add"]


@pytest.fixture(scope="module")
def workspace(warmed):
    with warmed():
        shared = Workspace(Options(diagnose=False))
    with shared:
        yield shared


@pytest.fixture(scope="module")
def operators(workspace):
    return by_name(run_cases(workspace, *OPERATORS))


def test_a_cross_product_takes_the_wrong_axis_of_a_square(operators):
    cross = operators["cross"]
    assert (cross.status, cross.counterexample) == ("mismatch", {"a": 3})
    assert "torch.cross(x, other) on x: float32[a, 3]" in detail(cross)
    assert 0 < cross.calls["passed"] < cross.calls["tried"]


def test_a_split_fails_away_from_its_exported_length(operators):
    split = operators["split"]
    assert split.verdict == "fail at run"
    assert 0 < split.shapes["failed"] < split.shapes["run"]


def test_an_extreme_value_is_a_caveat_that_names_its_call(operators):
    result = operators["nn.functional.logsigmoid"]
    assert (result.status, result.caveats[0]["values"]) == ("pass", "large magnitudes")
    assert "it is -inf" in result.caveats[0]["message"]


def test_an_operator_that_the_exporter_lacks_is_no_fault(operators):
    assert (operators["linalg.inv"].outcome, operators["split"].outcome) == ("unsupported", "fail at run")


def test_a_pass_covers_every_call(operators):
    assert (operators["add"].status, operators["add"].calls["tried"] > 5) == ("pass", True)


@pytest.mark.slow
def test_a_fractional_scale_goes_wrong_beyond_the_sizes_of_opinfo(workspace):
    (result,) = run_cases(workspace, "op/nn.functional.interpolate.nearest")
    assert result.status == "mismatch"
    assert "scale_factor=0.6" in str(result.calls)


@pytest.mark.slow
def test_an_export_that_refuses_only_our_range_is_not_blamed(workspace):
    (result,) = run_cases(workspace, "op/fft.hfft2", exporter=["dynamo"])
    assert result.outcome == "unsupported"  # Of the two calls that pad.
    assert result.calls["passed"] == 5


@pytest.mark.slow
def test_an_architecture_is_wrong_at_odd_sizes(workspace):
    (result,) = run_cases(workspace, "model/mobilenet_v1")
    assert result.status == "mismatch"
    assert {result.counterexample["height"] % 2, result.counterexample["width"] % 2} != {0}


@pytest.mark.slow
def test_an_architecture_is_followed_to_its_real_threshold(workspace):
    """BigBird is sparse only above 11 blocks of 64 tokens, and a short example switches that off for good."""
    (result,) = run_cases(workspace, "model/big_bird")
    assert (result.status, result.counterexample["length"]) == ("mismatch", 11 * 64 + 1)


@pytest.mark.slow
def test_attention_over_many_equal_keys_rounds_and_is_no_fault(workspace):
    (result,) = run_cases(workspace, "model/whisper", exporter=["dynamo"])
    assert result.status == "pass"


@pytest.mark.slow
def test_an_architecture_is_repaired_with_its_share_of_the_shapes(tmp_path):
    words = [
        "run",
        "model/mobilenet_v1",
        "--exporter",
        "torchscript",
        "--fix",
        "--no-diagnose",
        "--out",
        tmp_path,
    ]
    assert Command("-m", "everyshape", *map(str, words), cwd=ROOT).finish().code == 0
    assert [result.repair["status"] for result in Record(tmp_path).values()] == ["repaired"]


@pytest.mark.slow
def test_an_encoder_and_its_decoder_are_each_exported(workspace):
    (result,) = run_cases(workspace, "model/bart")
    assert (result.status, result.calls) == ("pass", {"tried": 2, "passed": 2})


@pytest.mark.slow
def test_the_exporter_of_transformers(workspace):
    results = by_name(run_cases(workspace, "model/mobilenet_v1", "model/gpt2", exporter=["transformers"]))
    assert (results["mobilenet_v1"].status, results["gpt2"].status) == ("mismatch", "pass")


@pytest.mark.slow
def test_two_gateways_that_share_nothing_give_the_record_of_one_process(tmp_path):
    def record(name, *options):
        (tmp_path / name).mkdir()
        words = ["conformance", "--exporter", "torchscript", "--update-record", f"--record={tmp_path / name}"]
        command = Command("-m", "pytest", *words, "--case", ",".join(OPERATORS), *options, cwd=ROOT).finish()
        assert command.code == 0, command.output
        return {file.name: file.read_bytes() for file in (tmp_path / name).rglob("*") if file.is_file()}

    gateways = [f"--tx=popen//env:EVERYSHAPE_CACHE={tmp_path / name}" for name in ("first", "second")]
    assert record("apart", "--dist=load", *gateways) == record("alone", "--no-cache") != {}
    assert all(any((tmp_path / name / "results").iterdir()) for name in ("first", "second"))
