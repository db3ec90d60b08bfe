"""What the recorded atlas says, and how its readers get it."""

import collections
import fnmatch
import re

import pytest

from everyshape.api.check import check
from everyshape.results.record import Record
from everyshape.results.result import Key, Target
from everyshape.sources.atlas.catalog import MODELS, OPERATORS, atlas_ids, is_in_atlas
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
    assert [note.rpartition(": ")[2] for note in result.notes] == ["op/cross (mismatch)"]


def test_the_manual_gives_the_cause_of_every_silent_mismatch(record):
    manual = (
        (REPORTS.parent / "docs" / "atlas.md").read_text(encoding="utf-8").partition("## Silent faults")[2]
    )
    listed = re.findall(r"`((?:op|model)/\S+)`", manual)
    silent = {r.case for r in record.values() if r.status == "mismatch" and r.target in (TORCHSCRIPT, DYNAMO)}
    explained = {case for pattern in listed for case in fnmatch.filter(silent, pattern)}
    assert {case for case in silent if is_in_atlas(case)} == explained
