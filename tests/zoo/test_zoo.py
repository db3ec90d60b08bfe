"""The zoo's scripts, its runner and its record. The slow test is the acceptance test of `check`."""

import json

import pytest
from publish.made_up import HOSTILE, record, result

from everyshape.cli import main
from everyshape.results.record import Record
from everyshape.sources.shipped import REPORTS
from everyshape.stacks.catalog import STACKS
from everyshape.stacks.interpreters import Interpreters
from everyshape.table.zoo import read_zoo
from everyshape.zoo import catalog
from everyshape.zoo.catalog import zoo_entries

SCRIPT = '''"""A mean, by a length that the trace freezes."""

import torch


class Mean(torch.nn.Module):
    def forward(self, x):
        return x.sum(0) / {length}


axes = {{"x": {{0: "n"}}}}
torch.onnx.export(Mean(), (torch.randn(5),), "mean.onnx", dynamo=False, input_names=["x"], dynamic_axes=axes)
'''


@pytest.fixture
def own_zoo(tmp_path, monkeypatch):
    """A folder in place of the zoo, whose scripts run under this interpreter."""
    (folder := tmp_path / "scripts").mkdir()
    monkeypatch.setattr(catalog, "ZOO", folder)
    monkeypatch.setattr(catalog.Entry, "stack", STACKS["torch-2.13.0"])
    monkeypatch.setattr(Interpreters, "of_stack", lambda self, stack: self.current())
    return folder


def test_it_has_sixty_models_of_ten_packages_each_with_a_stack_and_a_short_script():
    entries = zoo_entries()
    assert len(entries) >= 60
    assert len({entry.package for entry in entries}) >= 10
    assert {entry.stack.name for entry in entries} == {name for name in STACKS if name.startswith("zoo-")}
    assert [entry.id for entry in entries if len(entry.code.splitlines()) > 25] == []
    assert [
        entry.id for entry in entries if "weights" not in entry.summary or "everyshape" in entry.text
    ] == []


def test_each_entry_is_recorded_with_its_present_script_and_pins():
    models = {model.id: model for model in read_zoo(REPORTS)}
    assert sorted(models) == sorted(entry.id for entry in zoo_entries())
    for entry in zoo_entries():
        for each in (graph.result for graph in models[entry.id].graphs):
            assert entry.is_script(each.script), entry.id
            assert each.versions[entry.package] == entry.stack.version_of(entry.package)
            assert each.torch == entry.stack.torch
            assert each.is_firm, each.case
            assert bool(each.repair) == each.is_finding, each.case


def test_a_run_records_the_verdict_and_the_repair_and_goes_on_from_them(own_zoo, tmp_path, capsys):
    script, out = own_zoo / "torch-mean.py", tmp_path / "out"
    script.write_text(SCRIPT.format(length="len(x)"))
    out.mkdir()
    run = ["run", "zoo", "--out", str(out), "--record", str(out), "--resume"]
    assert main(run) == 0
    assert "check took" in capsys.readouterr().out
    assert main([*run, "--fix"]) == 0
    assert "check took" not in capsys.readouterr().out
    (found,) = Record(out / "zoo").results()
    assert (found.case, found.status, found.condition) == ("zoo/torch-mean/mean.onnx", "mismatch", "n != 5")
    assert (found.repair["status"], found.blame["file"]) == ("repaired", "torch-mean.py")
    assert "x.sum(0) / len(x)" in found.script

    script.write_text(SCRIPT.format(length="x.shape[0]"))
    assert main(run) == 1
    assert "fixed: update the record" in capsys.readouterr().out
    assert [(each.status, each.repair) for each in Record(out / "zoo").results()] == [("pass", None)]
    assert [file.name for file in own_zoo.iterdir()] == [script.name]


def test_a_script_that_breaks_is_invalid_and_costs_no_verdict(own_zoo, tmp_path, capsys):
    (own_zoo / "torch-broken.py").write_text('"""Broken."""\n\nraise OSError("the hub does not answer")\n')
    earlier = result("zoo/torch-broken/model.onnx")
    record(tmp_path / "zoo", earlier)
    assert main(["run", "zoo/torch", "--out", str(tmp_path)]) == 2
    assert "OSError: the hub does not answer" in capsys.readouterr().out
    assert Record(tmp_path / "zoo").results() == [earlier]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("zoo/timm-resnet81", "did you mean"),
        ("zoo unfold", "run unfold with another command"),
        ("zoo --shapes 3", "checked with no flag"),
        ("zoo --resume", "name it with --out"),
        ("unfold --resume", "--resume is for the zoo"),
        ("zoo --shard 5/4", "cannot read the shard"),
    ],
)
def test_bad_input_is_refused_before_any_stack_is_built(words, cause, capsys):
    assert main(["run", *words.split()]) == 2
    assert cause in capsys.readouterr().err


def test_text_from_a_library_stays_text_on_its_pages(tmp_path):
    late = {"status": "none", "remedies": [], "reason": HOSTILE, "out_of_time": True}
    wrong = result(f"zoo/timm-net/{HOSTILE}", "fail", message=HOSTILE, script=HOSTILE, repair=late)
    record(tmp_path / "zoo", wrong)
    record(tmp_path, result("a/one"))
    assert main(["report", str(tmp_path), "--out", str(tmp_path), "--html"]) == 0
    page, site = ((tmp_path / name).read_text(encoding="utf-8") for name in ("zoo.md", "zoo.html"))
    assert "Not repaired (its time ran out)" in page
    assert "Not repaired (its time ran out)" in site
    assert "<img" not in site
    assert "\x1b" not in page + site


def test_explain_gives_an_entrys_script_and_report(capsys):
    assert main(["explain", "zoo/torchvision-swin_t"]) == 0
    printed = capsys.readouterr().out
    assert "swin_t()" in printed
    assert "MISMATCH" in printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "verdict", "condition"),
    # benchmarks/confirm_zoo.py shows the same with plain calls.
    [
        ("timm-resnet18", "pass", None),
        ("torch_geometric-gcn", "pass", None),
        ("sentence_transformers-all_minilm_l6_v2", "pass", None),
        ("diffusers-unet_2d_condition", "fail at run", "height % 2 != 0 or width % 2 != 0"),
        ("stable_baselines3-sac", "fail at export", None),
    ],
)
def test_check_gives_a_real_export_its_verdict_with_no_flag(name, verdict, condition, tmp_path):
    assert main(["run", f"zoo/{name}", "--json", str(tmp_path / "found.json")]) == 0
    (found,) = json.loads((tmp_path / "found.json").read_bytes())["results"]
    assert " at ".join(filter(None, (found["status"], found["stage"]))) == verdict
    assert found["condition"] == condition
