"""What the first release offered keeps working. It wrote everything in schema1/ itself, the case file aside."""

import dataclasses
import importlib
import inspect
import json
import re
import shutil
from pathlib import Path

import pytest
from harness.support import Command

import everyshape
from everyshape.cli import main
from everyshape.results.record import Record, read_results, update_record

RELEASE = Path(__file__).with_name("schema1")
SURFACE = json.loads((RELEASE / "surface.json").read_text())
STORED = json.loads((RELEASE / "results.json").read_text())["results"]


@pytest.mark.parametrize("name", SURFACE["callables"])
def test_every_argument_keeps_its_name_place_and_default(name):
    module, _, attribute = f"everyshape.{name}".rpartition(".")
    now = inspect.signature(getattr(importlib.import_module(module), attribute)).parameters
    released = SURFACE["callables"][name]
    for place, (argument, kind, default) in enumerate(released):
        assert now[argument].kind.name == kind
        assert kind == "KEYWORD_ONLY" or list(now)[place] == argument
        assert default is None or repr(now[argument].default) == default
    added = now.keys() - {argument for argument, _, _ in released}
    required = [now[argument] for argument in added if now[argument].default is inspect.Parameter.empty]
    assert [each.name for each in required if each.kind is not each.VAR_KEYWORD] == []


@pytest.mark.parametrize("name", SURFACE["attributes"])
def test_every_attribute_is_still_there(name):
    kind = getattr(everyshape, name)
    assert set(SURFACE["attributes"][name]) <= {*dir(kind), *(f.name for f in dataclasses.fields(kind))}


def test_targets_and_keys_still_unpack_and_bad_input_is_a_value_error():
    key = everyshape.Result.from_json(STORED[0]).key
    assert (list(key._fields), list(key.target._fields)) == (SURFACE["key"], SURFACE["target"])
    assert issubclass(everyshape.InputError, ValueError)


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_every_flag_is_still_there(command, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([command, "--help"])
    assert set(SURFACE["flags"][command]) <= set(re.findall(r"(?<!\w)--?[\w-]+", capsys.readouterr().out))


def test_every_option_of_the_plugin_is_still_taken(tmp_path):
    (tmp_path / "test_nothing.py").write_text("def test_nothing():\n    assert True\n")
    words = [word for flag, has_value in SURFACE["pytest"].items() for word in [flag, *["1"] * has_value]]
    command = Command("-m", "pytest", "-p", "everyshape.pytest_plugin", *words, cwd=tmp_path).finish()
    assert (command.code, "1 passed" in command.output) == (0, True), command.output


def test_a_results_file_opens_whole():
    read = [result.to_json() for result in read_results(RELEASE / "results.json")]
    assert [{name: now[name] for name in then} for now, then in zip(read, STORED, strict=True)] == STORED


def test_a_record_opens_whole_and_is_written_back_as_it_was(tmp_path):
    expected = [dataclasses.replace(r, reproducer=None) for r in read_results(RELEASE / "results.json")]
    record = Record(RELEASE / "record")
    assert [record[result.key] for result in expected] == expected == record.results()
    update_record(tmp_path, expected)
    (then,), (now,) = (folder.rglob("*.json") for folder in (RELEASE / "record", tmp_path))
    assert (now.name, now.read_text()) == (then.name, then.read_text())


def test_a_case_file_runs_as_recorded_and_gives_every_json_key(tmp_path, capsys, warm):
    cases = shutil.copytree(RELEASE / "cases" / "own", tmp_path / "own")
    flags = ["--exporter", "torchscript", "--shapes", 60, "--record", RELEASE / "record"]
    assert main(["run", *map(str, [cases, *flags, "--json", tmp_path / "out.json"])]) == 0
    assert "3 as recorded" in capsys.readouterr().out
    document = json.loads((tmp_path / "out.json").read_text())
    assert document["schema"] == 1
    for now, then in zip(document["results"], STORED, strict=True):
        assert then.keys() <= now.keys()
        for name in ("shapes", "blame", "replay", "difference", "region", "versions"):
            assert (then[name] or {}).keys() <= (now[name] or {}).keys()
        for name in ("status", "stage", "counterexample", "example", "graph_dims"):
            assert now[name] == then[name]
    assert document["results"][0]["blame"]["line"] == STORED[0]["blame"]["line"]
