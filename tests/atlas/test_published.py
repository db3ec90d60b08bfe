"""What the recorded atlas says, and how its readers get it."""

import collections
import re

import pytest

from everyshape.api.check import check
from everyshape.atlas.catalog import MODELS, OPERATORS, atlas_ids, cause_of, is_in_atlas
from everyshape.cli import main
from everyshape.results.record import Record
from everyshape.results.result import Key, Target
from everyshape.sources.shipped import REPORTS
from everyshape.stacks.catalog import DEFAULT_TORCH

TORCHSCRIPT = Target(DEFAULT_TORCH, "torchscript", 17, "ort-cpu")
DYNAMO = Target(DEFAULT_TORCH, "dynamo", 18, "ort-cpu")


@pytest.fixture(scope="module")
def record():
    return Record(REPORTS)


@pytest.mark.parametrize("target", [TORCHSCRIPT, DYNAMO], ids=str)
@pytest.mark.parametrize("family", [OPERATORS, MODELS])
def test_all_of_it_is_recorded_under_both_exporters(family, target, record):
    assert [case for case in atlas_ids(family) if Key(case, "original", target) not in record] == []


def test_the_page_counts_what_the_record_holds(record):
    results = [record[Key(case, "original", TORCHSCRIPT)] for case in atlas_ids(OPERATORS)]
    counted = collections.Counter(result.outcome for result in results)
    page = (REPORTS / "atlas.md").read_text(encoding="utf-8")
    assert f"| ⬜ unsupported | {counted['unsupported']} |" in page
    assert f"| 🔶 mismatch | {counted['mismatch']} |" in page
    assert "`empty_like`" in page.partition("### With no spec")[2]


def test_check_names_the_unsafe_operators_that_a_passing_model_calls(warm):
    import torch

    class Normal(torch.nn.Module):
        def forward(self, x):
            return torch.cross(x.relu(), x, dim=1)

    report = check(Normal(), inputs={"x": "float32[n, 3]"}, dims={"n": (1, 5)}, exporter="torchscript")
    (result,) = report.results
    assert result.status == "pass"
    assert [note.rpartition(": ")[2] for note in result.notes] == ["op/cross (mismatch, at opset 17)"]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("F.dropout(x, 0.0, False)", []),
        ("F.dropout(x, 0.0, True)", ["op/nn.functional.dropout"]),
        ("x.softmax(0)", []),
        ("x.double().softmax(0, dtype=torch.float64)", ["op/softmax.with_dtype"]),
        ("F.pad(x[None], (1, 1))", []),
        ("F.pad(x[None], (1, 1), mode='circular')", ["op/nn.functional.pad.circular"]),
    ],
)
def test_a_fault_of_one_mode_is_named_only_to_a_model_that_uses_that_mode(warm, call, named):
    import torch

    class Calling(torch.nn.Module):
        def forward(self, x):
            return eval(call, {"torch": torch, "F": torch.nn.functional, "x": x}) * 2

    report = check(Calling(), inputs={"x": "float32[n, 3]"}, dims={"n": (1, 5)}, exporter="torchscript")
    (result,) = report.results
    assert (result.status, re.findall(r"op/\S+", " ".join(result.notes))) == ("pass", named)


def test_every_silent_mismatch_leads_to_a_case_that_has_it_too(record):
    silent = [r for r in record.values() if r.status == "mismatch" and r.target in (TORCHSCRIPT, DYNAMO)]
    causes = {(r.case, r.target): cause_of(r.case) for r in silent if is_in_atlas(r.case)}
    assert [case for (case, _), cause in causes.items() if not cause] == []
    own = {(cause, target) for (_, target), cause in causes.items()}
    assert {cause for cause, _ in own} == {
        cause for cause, target in own if record[Key(cause, "original", target)].is_finding
    }


def test_explain_points_to_that_case(capsys):
    assert main(["explain", "op/cross"]) == 0
    assert "linear_algebra/cross_without_dim has this fault" in capsys.readouterr().out
