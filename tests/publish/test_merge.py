import pytest
from publish.made_up import record, result

from everyshape.results.record import read_results


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.json")}


def test_two_shards_merged_equal_one_whole_run(everyshape, tmp_path, warm):
    cases = ["floor_shape/ceil_by_negation", "transpose/dynamic_batch", "unfold/tensor_unfold"]
    flags = ["--exporter", "torchscript", "--shapes", 30, "--jobs", 1, "--no-cache", "--no-diagnose"]
    for name, shard in {"whole": [], "first": ["--shard", "1/2"], "second": ["--shard", "2/2"]}.items():
        code, printed = everyshape("run", *cases, *flags, *shard, "--out", tmp_path / name)
        assert code == 0, printed
    assert everyshape("merge", tmp_path / "second", tmp_path / "first", "--out", tmp_path / "merged")[0] == 0

    whole, first, second = (read_results(tmp_path / name) for name in ("whole", "first", "second"))
    assert {r.status for r in whole} == {"pass", "fail", "mismatch"}
    assert 0 < len(first) < len(whole) == len(first) + len(second)
    assert contents(tmp_path / "merged") == contents(tmp_path / "whole")


@pytest.mark.parametrize(
    ("other", "named"),
    [
        (result("a/one", "mismatch"), "but mismatch in"),
        (result("a/one", versions={"torch": "2.13.0", "runtime": "1.16.0"}), "[runtime 1.16.0]"),
    ],
)
def test_a_conflict_is_named_and_nothing_is_written(everyshape, tmp_path, other, named):
    left, right = (
        record(tmp_path / "left", result("a/one"), result("a/two")),
        record(tmp_path / "right", other),
    )
    code, printed = everyshape("merge", left, right, "--out", tmp_path / "out")
    assert code == 2
    for part in ("a/one: torch 2.13.0, torchscript@17 on ort-cpu", str(left), str(right), named):
        assert part in printed
    assert not (tmp_path / "out").exists()


def test_an_earlier_verdict_is_replaced_only_when_asked(everyshape, tmp_path):
    out, new = record(tmp_path / "out", result("a/one")), record(tmp_path / "new", result("a/one", "fail"))
    assert everyshape("merge", new, "--out", out)[0] == 2
    assert read_results(out) == [result("a/one")]
    assert everyshape("merge", new, "--out", out, "--replace")[0] == 0
    assert read_results(out) == [result("a/one", "fail")]


@pytest.mark.parametrize("weak", [result("a/one", "skip"), result("a/one", "fail", transient=True)])
def test_a_skip_or_a_time_out_never_erases_a_verdict(everyshape, tmp_path, weak):
    firm, run = record(tmp_path / "firm", result("a/one")), record(tmp_path / "weak", weak)
    assert everyshape("merge", run, firm, "--out", tmp_path / "both")[0] == 0
    assert everyshape("merge", run, "--out", firm, "--replace")[0] == 0
    assert read_results(firm) == read_results(tmp_path / "both") == [result("a/one")]
