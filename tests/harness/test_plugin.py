"""The pytest plugin, in a user's own project with its own cases and record."""

import dataclasses
import shutil
from xml.etree import ElementTree

import pytest
from harness.support import QUICK, ROOT, Command, counted_cases, exports_in

from everyshape.results.record import Record, update_record

SUITE = """
import pytest

@pytest.mark.everyshape(cases="cases", record="record")
def test_cell(cell):
    cell.verify()
"""


def run_pytest(project, *options):
    """The command, and each test's outcome and message by its case and variant."""
    report = project.with_suffix(".xml")
    plugins = ["-p", "everyshape.pytest_plugin", "-p", "no:cacheprovider", f"--junitxml={report}"]
    command = Command("-m", "pytest", *plugins, *QUICK, *options, cwd=project).finish()
    outcomes = {}
    for test in ElementTree.parse(report).iter("testcase"):
        name = test.get("name").removeprefix("test_cell[own/").partition("-torch")[0].rstrip("]")
        marks = [mark for mark in test if mark.tag != "properties"]
        outcomes[name] = (
            f"{marks[0].get('type', marks[0].tag)}: {marks[0].get('message')}" if marks else "passed"
        )
    return command, outcomes


def files_in(project):
    return {
        path: path.read_bytes()
        for path in project.rglob("*")
        if path.is_file() and path.name != "exports.log" and "test_suite" not in path.name
    }


@pytest.fixture(scope="module")
def updated(tmp_path_factory):
    project = tmp_path_factory.mktemp("plugin") / "project"
    counted_cases(project / "cases" / "own", 4)
    (project / "test_suite.py").write_text(SUITE)
    options = ["--update-record", "-n", "2", "-v", "--no-cache", "-k", "not case3"]
    return project, *run_pytest(project, *options)


@pytest.fixture(scope="module")
def held(updated):
    """A plain run, against a record in which case1 has its verdicts swapped and case2 has other versions."""
    project = shutil.copytree(updated[0], updated[0].with_name("held"))
    swapped = {"pass": "mismatch", "mismatch": "pass"}
    for result in Record(project / "record").values():
        changes = {
            "own/case1": {"status": swapped[result.status]},
            "own/case2": {"versions": {"torch": "0.1"}},
        }
        update_record(project / "record", [dataclasses.replace(result, **changes.get(result.case, {}))])
    (project / "cases" / "own" / "typo.py").write_text("\ncase = Case(\n")
    before = files_in(project)
    return project, *run_pytest(project), before


def test_the_update_flag_records_the_selected_cells_and_builds_the_table(updated):
    project, command, _ = updated
    assert command.code == 0, command.output
    record = Record(project / "record")
    assert sorted(key.case for key in record) == [f"own/case{n}" for n in (0, 0, 1, 1, 2, 2)]
    assert {result.condition for result in record.values()} == {None, "t % 4 != 0"}
    assert "own" in (project / "record" / "README.md").read_text()


def test_under_xdist_a_case_stays_on_one_worker(updated):
    lines = [line for line in updated[1].output.splitlines() if line.startswith("[gw")]
    workers = [{line[:5] for line in lines if f"own/case{n}-" in line} for n in range(3)]
    assert [len(own) for own in workers] == [1, 1, 1]
    assert len(set.union(*workers)) == 2


def test_cells_that_are_deselected_are_not_run(updated):
    assert not [line for line in exports_in(updated[0] / "cases" / "own") if line.startswith("case3")]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("case0-original", "pytest.xfail: mismatch with t=5: output 0 has shape (4,); eager has (8,)"),
        ("case0-RoundUp", "passed"),
        ("case1-original", "failure: Failed: new finding"),
        ("case1-RoundUp", "failure: Failed: fixed: update the record"),
        ("case2-original", "pytest.xfail: no record: mismatch with t=5"),
        ("case3-original", "pytest.xfail: no record: mismatch with t=5"),
        ("case3-RoundUp", "passed"),
        ("typo-broken", "failure: Failed: broken case: "),
    ],
)
def test_each_cell_is_held_to_the_record(held, name, start):
    assert held[2][name].startswith(start)


def test_a_plain_run_prints_the_table_and_leaves_no_files(held):
    project, command, _, before = held
    assert command.code == 1
    assert "own/case3" in command.output.partition("= compatibility =")[2]
    assert files_in(project) == before
    assert not (project / ".hypothesis").exists()


@pytest.mark.slow
def test_require_record_fails_a_cell_that_has_nothing_to_compare_with(held):
    _, outcomes = run_pytest(held[0], "--require-record", "--case", "own/case0,own/case2", "-k", "RoundUp")
    assert outcomes.pop("case0-RoundUp") == "passed"
    assert outcomes.pop("case2-RoundUp").startswith("failure: Failed: no record, and --require-record is set")
    assert not outcomes


def test_the_conformance_suite_has_a_readable_id_for_each_cell():
    options = ["--case", "unfold/one_hot_kernel", "--torch", "1.8,2.16", "--opset", "11", *QUICK]
    command = Command("-m", "pytest", "conformance/", "--collect-only", "-q", *options, cwd=ROOT).finish()
    assert [line.partition("::")[2] for line in command.output.splitlines() if "::" in line] == [
        f"test_cell[unfold/one_hot_kernel-{variant}-torch{torch}-torchscript-opset11-ort-cpu]"
        for torch in ("1.8.0", "2.16.0")
        for variant in ("original", "KernelInInit")
    ]


OWN_SEED = """
import pytest

def pytest_addoption(parser):
    parser.addoption("--seed", default="theirs")

@pytest.fixture
def seen(request):
    return [request.config.getoption(name) for name in ("--seed", "everyshape_seed", "everyshape_shapes")]
"""


@pytest.mark.parametrize("in_conftest", [False, True])
@pytest.mark.parametrize(
    ("options", "seen"),
    [([], ["theirs", None, None]), (["--seed", "x", "--everyshape-seed=3", "--shapes", "7"], ["x", 3, 7])],
)
def test_a_conftest_keeps_its_own_option_of_the_same_name(tmp_path, in_conftest, options, seen):
    plugins = 'pytest_plugins = ["everyshape.pytest_plugin"]' if in_conftest else ""
    (tmp_path / "conftest.py").write_text(plugins + OWN_SEED)
    (tmp_path / "test_seen.py").write_text(f"def test_seen(seen):\n    assert seen == {seen}\n")
    enable = [] if in_conftest else ["-p", "everyshape.pytest_plugin"]
    command = Command("-m", "pytest", *enable, *options, cwd=tmp_path).finish()
    assert command.code == 0, command.output
