import dataclasses
import random

import pytest
from harness.support import cells_of, counted_cases, exports_in, run_cases

from everyshape.api.runner import Runner

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def folder(tmp_path):
    counted_cases(tmp_path / "own", 1)
    return tmp_path / "own"


@pytest.fixture
def first(lab, folder):
    results = run_cases(lab, folder, cache=True)
    assert [result.status for result in results] == ["mismatch", "pass"]
    assert len(exports_in(folder)) == 2
    return results


def test_an_unchanged_cell_costs_no_export(lab, folder, first):
    assert run_cases(lab, folder, cache=True) == first
    assert len(exports_in(folder)) == 2


def test_the_cache_can_be_left_out(lab, folder, first):
    assert run_cases(lab, folder, cache=False) == first
    assert len(exports_in(folder)) == 4


def test_a_change_to_the_case_is_seen(lab, folder, first):
    case = folder / "case0.py"
    case.write_text(case.read_text().replace("-(-length // BLOCK)", "(length + 3) // BLOCK"))
    assert [result.status for result in run_cases(lab, folder, cache=True)] == ["pass", "pass"]


def test_a_change_to_code_that_the_case_imports_is_seen(lab, folder, first):
    (folder / "_block.py").write_text("BLOCK = 3\n")
    assert first[0].counterexample == {"t": 5}
    assert run_cases(lab, folder, cache=True)[0].counterexample == {"t": 4}


@pytest.mark.parametrize("change", [{"seed": 1}, {"shapes": 30}, {"atol": 0.1}], ids=str)
def test_a_change_to_the_settings_is_seen(lab, folder, first, monkeypatch, change):
    monkeypatch.setattr(lab, "settings", dataclasses.replace(lab.settings, **change))
    run_cases(lab, folder, cache=True)
    assert len(exports_in(folder)) == 4


def test_a_recorded_counterexample_is_replayed_whatever_the_budget(lab, folder, first, monkeypatch):
    monkeypatch.setattr(lab, "settings", dataclasses.replace(lab.settings, shapes=1))
    cells = cells_of(lab, folder)[:1]
    assert Runner(lab).run(cells)[0].status == "pass"
    assert Runner(lab, {first[0].key: first[0]}).run(cells)[0].counterexample == {"t": 5}


def test_one_export_serves_every_runtime(lab, folder):
    assert len(run_cases(lab, folder, runtimes=["ort-cpu", "onnx-reference"])) == 4
    assert len(exports_in(folder)) == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_entry_is_run_again(lab, folder, first, empty_cache, seed):
    rng = random.Random(seed)
    entries = sorted(empty_cache.glob("results/*/*"))
    assert len(entries) == 2
    for entry, other in zip(entries, [path.read_bytes() for path in reversed(entries)], strict=True):
        data = entry.read_bytes()
        place = rng.randrange(len(data))
        flipped = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
        entry.write_bytes([data[:place], flipped, other][seed])
    assert run_cases(lab, folder, cache=True) == first
    assert len(exports_in(folder)) == 4


def test_skips_and_invalid_results_are_never_cached(lab, folder, empty_cache):
    case = folder / "case0.py"
    (folder / "_block.py").write_text("BLOCK = 0\n")
    (folder / "needy.py").write_text(case.read_text().replace("inputs=", "min_torch='99', inputs="))
    assert {result.status for result in run_cases(lab, folder, cache=True)} == {"invalid", "skip"}
    assert not list(empty_cache.glob("results/*/*"))
