"""Files from earlier commits open whole. Each folder has a few of that commit's results and cases, as it wrote them."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from everyshape.cli import main
from everyshape.registry import case_files, load_cases
from everyshape.results.record import Record, read_results

HERE = Path(__file__).parent
each_commit = pytest.mark.parametrize(
    "folder", [HERE / "5df6c90", HERE / "4af58dd"], ids=lambda path: path.name
)


def stored_in(*files):
    """Each result as plain JSON, with the keys at the top of its file."""
    results = []
    for file in files:
        shared = json.loads(file.read_text(encoding="utf-8"))
        del shared["schema"]
        rows = shared.pop("results")
        results += [{**shared, **row} for row in rows]
    return results


def assert_whole(results, stored):
    assert stored
    for result, keys in zip(results, stored, strict=True):
        assert {name: result.to_json()[name] for name in keys} == keys


@each_commit
def test_a_json_file_opens_whole(folder):
    assert_whole(read_results(folder / "results.json"), stored_in(folder / "results.json"))


@each_commit
def test_a_record_opens_whole_and_each_result_is_found_by_its_key(folder):
    results, record = read_results(folder / "record"), Record(folder / "record")
    assert_whole(results, stored_in(*sorted(folder.glob("record/results/*/*.json"))))
    assert [record[result.key] for result in results] == results


@each_commit
def test_a_case_file_opens_whole(folder):
    selection = load_cases(root=folder / "cases")
    assert (selection.broken, bool(selection.subjects)) == ([], True)
    assert [subject.id for subject in selection.subjects] == list(case_files(folder / "cases"))
    for subject in selection.subjects:
        read, imported = subject.case, runpy.run_path(str(subject.path))["case"]
        assert list(read.variants) == list(imported.variants)
        for name in (
            "inputs",
            "dims",
            "where",
            "example",
            "constants",
            "ignore",
            "ignore_padding",
            "requires",
        ):
            assert getattr(read, name) == getattr(imported, name)


def test_a_case_file_with_every_field_still_runs_as_recorded(tmp_path, capsys, warm):
    cases = shutil.copytree(HERE / "4af58dd" / "cases" / "own", tmp_path / "own")
    flags = ["--exporter", "torchscript", "--shapes", "60", "--record", str(HERE / "4af58dd" / "record")]
    assert main(["run", str(cases), *flags]) == 0
    assert "3 as recorded" in capsys.readouterr().out
