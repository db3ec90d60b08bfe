"""The cache answers only where its key is known to be complete."""

import dataclasses
import os
import random
import shutil
import time

import pytest
from harness.support import cells_of, counted_cases, exports_in, run_cases

from everyshape.engine import workspace as workspaces
from everyshape.events import Exporting
from everyshape.registry import load_cases
from everyshape.report.terminal import detail, totals
from everyshape.scheduler import pruning
from everyshape.scheduler.cache import CacheEntry
from everyshape.scheduler.runner import Runner
from everyshape.sources import shipped

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A registry with one case."""
    (tmp_path / "cases").mkdir()
    shutil.copy(shipped.CASES / "floor_shape" / "ceil_by_negation.py", tmp_path / "cases" / "case0.py")
    monkeypatch.setattr(shipped, "CASES", tmp_path / "cases")
    return tmp_path / "cases"


@pytest.fixture
def exports(monkeypatch):
    seen = []
    monkeypatch.setattr(
        workspaces.Workspace,
        "emit",
        lambda _, event: seen.append(event) if isinstance(event, Exporting) else None,
    )
    return seen


@pytest.fixture
def first(workspace, folder, exports):
    results = run_cases(workspace, folder, cache=True)
    assert [(result.status, result.cached) for result in results] == [("mismatch", False), ("pass", False)]
    assert len(exports) == 2
    return results


def change(workspace, monkeypatch, **settings):
    monkeypatch.setattr(workspace, "options", dataclasses.replace(workspace.options, **settings))


def test_an_unchanged_cell_costs_no_export_and_says_that_it_is_cached(workspace, folder, first, exports):
    again = run_cases(workspace, folder, cache=True)
    assert (again, len(exports)) == (first, 2)
    assert [result.to_json()["cached"] for result in again] == [True, True]
    assert "--no-cache" in detail(again[0])
    assert totals(again).endswith("2 from the cache")


def test_the_cache_can_be_left_out(workspace, folder, first, exports):
    assert run_cases(workspace, folder, cache=False) == first
    assert len(exports) == 4


def test_a_change_to_the_case_is_seen(workspace, folder, first):
    case = folder / "case0.py"
    case.write_text(case.read_text().replace("-(-length // 4)", "(length + 3) // 4"))
    assert [result.status for result in run_cases(workspace, folder, cache=True)] == ["pass", "pass"]


@pytest.mark.parametrize("settings", [{"seed": 1}, {"shapes": 30}, {"atol": 0.1}], ids=str)
def test_a_change_to_the_settings_is_seen(workspace, folder, first, exports, monkeypatch, settings):
    change(workspace, monkeypatch, **settings)
    run_cases(workspace, folder, cache=True)
    assert len(exports) == 4


def test_a_variable_that_steers_a_library_is_seen(workspace, folder, first, exports, monkeypatch):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    run_cases(workspace, folder, cache=True)
    assert len(exports) == 4


def test_a_users_own_case_is_never_cached(workspace, tmp_path, empty_cache):
    counted_cases(tmp_path / "own", 1)
    for _ in range(2):
        assert not any(result.cached for result in run_cases(workspace, tmp_path / "own", cache=True))
    assert len(exports_in(tmp_path / "own")) == 4
    assert not list(empty_cache.glob("results/*/*"))


def test_every_case_of_the_registry_can_be_cached():
    assert [subject.id for subject in load_cases().subjects if subject.source.whole_text() is None] == []


@pytest.mark.parametrize(
    "line", ["from _helper import BLOCK", "def f(): import os", "W = torch.load('w.pt')", "open('block.txt')"]
)
def test_a_registry_case_that_reaches_outside_its_file_is_not_cached(folder, line):
    case = folder / "case0.py"
    case.write_text(f"{case.read_text()}\n{line}\n")
    assert load_cases([str(case)]).subjects[0].source.whole_text() is None


def test_nothing_is_cached_for_a_library_that_is_a_checkout(workspace, folder, tmp_path, monkeypatch):
    (tmp_path / "onnxscript").mkdir()
    (tmp_path / "onnxscript" / "__init__.py").touch()
    assert not workspace.interpreters.current().has_checkout
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with workspaces.Workspace(workspace.options) as other:
        assert CacheEntry.of(other, cells_of(other, folder)[0], []) is None


def test_a_diagnosis_that_ran_out_of_time_is_not_cached(workspace, folder, monkeypatch):
    change(workspace, monkeypatch, diagnose=True, diagnose_time=1e-6)
    for _ in range(2):
        cut_short = run_cases(workspace, folder, cache=True)[0]
        assert (cut_short.condition, cut_short.cached) == (None, False)
    change(workspace, monkeypatch, diagnose=True, diagnose_time=120)
    whole = [run_cases(workspace, folder, cache=True)[0] for _ in range(2)]
    assert [(r.condition, r.cached) for r in whole] == [("t % 4 != 0", False), ("t % 4 != 0", True)]


def test_a_finding_and_its_reproducer_are_cached_for_any_working_folder(
    workspace, folder, tmp_path, monkeypatch
):
    change(workspace, monkeypatch, diagnose=True, diagnose_time=120)
    cells, found = cells_of(workspace, folder)[:1], []
    for place in (tmp_path, folder):
        monkeypatch.chdir(place)
        found += Runner(workspace, reproducers=tmp_path / "reproducers").run(cells)
    assert (found[1].cached, found[1].reproducer) == (True, found[0].reproducer)


def test_a_recorded_counterexample_is_replayed_whatever_the_budget(workspace, folder, first, monkeypatch):
    change(workspace, monkeypatch, shapes=1)
    cells = cells_of(workspace, folder)[:1]
    assert Runner(workspace).run(cells)[0].status == "pass"
    assert Runner(workspace, {first[0].key: first[0]}).run(cells)[0].counterexample == {"batch": 1, "t": 5}


def test_one_export_serves_every_runtime(workspace, folder, exports):
    assert len(run_cases(workspace, folder, runtime=["ort-cpu", "onnx-reference"])) == 4
    assert len(exports) == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_entry_is_run_again(workspace, folder, first, exports, empty_cache, seed):
    rng = random.Random(seed)
    entries = sorted(empty_cache.glob("results/*/*"))
    assert len(entries) == 2
    for entry, other in zip(entries, [path.read_bytes() for path in reversed(entries)], strict=True):
        data = entry.read_bytes()
        place = rng.randrange(len(data))
        flipped = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
        entry.write_bytes([data[:place], flipped, other][seed])
    assert run_cases(workspace, folder, cache=True) == first
    assert len(exports) == 4


def test_skips_and_invalid_results_are_never_cached(workspace, folder, empty_cache):
    case = folder / "case0.py"
    (folder / "needy.py").write_text(case.read_text().replace("inputs=", "min_torch='99', inputs="))
    case.write_text(case.read_text().replace("// 4", "// 0"))
    assert {result.status for result in run_cases(workspace, folder, cache=True)} == {"invalid", "skip"}
    assert not list(empty_cache.glob("results/*/*"))


def test_old_and_surplus_reproducers_are_removed_and_nothing_else(empty_cache, monkeypatch):
    monkeypatch.setattr(pruning, "MOST_REPRODUCER_BYTES", 2500)
    days = {
        "in_use-0000000a": 0,
        "recent-0000000b": 1,
        "surplus-0000000c": 2,
        "tiny-0000000d": 40,
        "mine": 99,
    }
    for name, age in days.items():
        script = empty_cache / "reproducers" / name / "reproduce.py"
        script.parent.mkdir(parents=True)
        script.write_bytes(bytes(1 if "tiny" in name else 1000))
        os.utime(script, (time.time() - age * 86400,) * 2)
    pruning.prune_cache({empty_cache / "reproducers" / "in_use-0000000a"})
    left = {path.name for path in (empty_cache / "reproducers").iterdir()}
    assert left == {"in_use-0000000a", "recent-0000000b", "mine"}
