"""`everyshape run` and its exit codes."""

import ctypes.util
import dataclasses
import errno
import json
import os

import pytest
from harness.support import QUICK, Command, counted_cases

from everyshape.cli import main
from everyshape.conformance.matrix import registry_cells, shard
from everyshape.engine.targets import names_something_unavailable
from everyshape.evidence import Evidence, Skipped
from everyshape.options import Options
from everyshape.protocol.errors import HarnessBug
from everyshape.registry import load_cases
from everyshape.results.record import read_results, update_record
from everyshape.run.result import result_of
from everyshape.stacks.catalog import TORCH_STACKS

pytestmark = pytest.mark.usefixtures("warm")
CASE = "floor_shape/ceil_by_negation"
WATCHED_RUN = """
import sys
from everyshape.cli import main
code = main(sys.argv[1:])
print("imported:", sorted({"torch", "onnx", "onnxruntime", "tensorflow"} & set(sys.modules)))
sys.exit(code)
"""


def run(*words):
    return main(["run", "--no-diagnose", *QUICK, *map(str, words)])


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """One real command, on a registry case, a user's case and a broken one."""
    folder = tmp_path_factory.mktemp("cli")
    counted_cases(folder / "own", 1)
    (folder / "own" / "broken.py").write_text("import torch\n\ncase = Case(\n    Missing,\n)\n")
    (folder / "empty").mkdir()
    words = ["run", "--no-diagnose", *QUICK, CASE, "own", "--record", "empty", "--json", "out.json"]
    return folder, Command("-c", WATCHED_RUN, *words, cwd=folder).finish()


def test_a_broken_case_is_named_with_its_line_and_the_others_still_run(first):
    folder, command = first
    assert command.code == 2
    assert "broken case: own/broken.py:4: 'Missing' is not defined" in command.output
    statuses = [result["status"] for result in json.loads((folder / "out.json").read_text())["results"]]
    assert statuses == ["mismatch", "pass"] * 2


def test_the_host_imports_no_torch_and_no_runtime(first):
    assert "imported: []" in first[1].output


def test_a_run_writes_only_what_it_is_asked_to(first):
    assert {path.name for path in first[0].iterdir()} == {"own", "empty", "out.json"}
    assert not list(first[0].rglob("__pycache__"))


@pytest.mark.parametrize(
    ("recorded", "code", "said"),
    [
        ({}, 0, "2 no record"),
        ({"original": "mismatch", "NonNegativeDividend": "pass"}, 0, "2 as recorded"),
        ({"original": "pass"}, 1, "new finding (was pass)"),
        ({"NonNegativeDividend": "mismatch"}, 1, "fixed: update the record (was mismatch)"),
    ],
)
def test_only_a_change_from_the_record_gives_exit_code_1(first, tmp_path, capsys, recorded, code, said):
    own = [r for r in read_results(first[0] / "out.json") if r.case == CASE and r.variant in recorded]
    update_record(
        tmp_path, [dataclasses.replace(r, status=recorded[r.variant], counterexample=None) for r in own]
    )
    assert run(CASE, "--record", tmp_path) == code
    assert said in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["unfolf"], "did you mean 'unfold'?"),
        ([CASE, "--runtime", "ort-cpi"], "did you mean 'ort-cpu'?"),
        ([CASE, "--torch", "0.4"], "no pinned stack for torch '0.4'"),
        ([CASE, "--python", "no/such/python"], "there is no interpreter"),
        ([CASE, "--shapes", "0"], "shapes must be above 0"),
        ([CASE, "--shard", "3/2"], "cannot read the shard"),
        ([CASE, "--record", "no/such/folder"], "there is no record folder"),
    ],
)
def test_bad_input_gives_exit_code_2_and_one_line(capsys, words, cause):
    assert run(*words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_an_invalid_result_gives_exit_code_2(capsys):
    assert run(CASE, "--memory", "1k") == 2
    assert "would pass the memory cap" in capsys.readouterr().out


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a GPU driver")
def test_a_runtime_that_was_named_and_cannot_run_gives_exit_code_3(capsys):
    assert run(CASE, "--runtime", "ort-cuda") == 3
    assert "no usable" in capsys.readouterr().out


def test_a_bug_in_the_harness_is_no_verdict(tmp_path, monkeypatch, capsys):
    def broken(*arguments):
        raise HarnessBug("injected")

    monkeypatch.setattr("everyshape.run.session.check_memory", broken)
    assert run(CASE, "--no-cache", "--out", tmp_path) == 70
    assert "this is a bug in everyshape, not a verdict" in capsys.readouterr().err
    assert not read_results(tmp_path)


def test_list_names_each_case_with_its_workarounds(capsys):
    assert main(["list", CASE]) == 0
    assert capsys.readouterr().out.endswith("[workarounds: NonNegativeDividend]\n")


def test_the_matrix_has_every_pinned_torch_and_its_shards_part_it(workspace):
    cells = registry_cells(load_cases(["unfold"]).subjects, Options(matrix=True), workspace.interpreters)
    assert {cell.target.torch for cell in cells} == set(TORCH_STACKS) - {"latest"}
    parts = [cell.key for index in (1, 2, 3) for cell in shard(cells, f"{index}/3")]
    assert sorted(parts) == sorted(cell.key for cell in cells)


def test_a_command_can_follow_list_in_one_process(capsys):
    assert [main(["list", "unfold"]), main(["list", "unfold"])] == [0, 0]


@pytest.mark.parametrize(("number", "code"), [(errno.ENOENT, 70), (errno.EBADF, 70), (errno.EMFILE, 3)])
def test_an_os_error_of_ours_or_the_machines_is_no_bad_input(monkeypatch, number, code):
    def broken(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("everyshape.run.session.check_memory", broken)
    assert run(CASE, "--no-cache") == code


def test_an_output_that_cannot_be_written_is_bad_input(tmp_path, capsys):
    assert run(CASE, "--json", tmp_path / ("x" * 300)) == 2
    assert "cannot write to" in capsys.readouterr().err


def test_a_named_torch_that_does_not_load_gives_exit_code_3_under_the_name_latest(workspace):
    choice = Options(torch=["latest"])
    cells = registry_cells(load_cases([CASE]).subjects, choice, workspace.interpreters)
    known = Evidence([Skipped("it does not load", transient=True)])
    known.describe(torch="2.99.0")
    assert names_something_unavailable(choice, [(cell, result_of(cell.key, known)) for cell in cells])
