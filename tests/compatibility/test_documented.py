"""The names, keywords and flags that the manual shows exist. tests/manual runs its commands in full."""

import dataclasses
import re

import pytest
from harness.support import ROOT

import everyshape
from everyshape.cli import COMMANDS, main

PAGES = {
    path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
MANUAL = "\n".join(PAGES.values())
FLAG = r"(?<![\w-])--[a-z][a-z-]*"
# The keywords of `check` and `fix` that the manual shows, each with a value.
KEYWORDS = {
    "inputs": {"x": "float32[n, 3]"},
    "dims": {"n": (1, 6)},
    "where": ["n > 1"],
    "example": {"n": 2},
    "constants": {"scale": 2},
    "make_inputs": "missing.py:shuffle",
    "ignore": ["debug"],
    "ignore_padding": {"0": "mask"},
    "rtol": 1e-3,
    "atol": 1e-3,
    "diagnose": False,
    "on_event": print,
    "torch": "2.13",
    "python": [],
}


def shown(pattern, text=MANUAL):
    found = set(re.findall(pattern, text, re.MULTILINE))
    assert found, f"the manual has nothing like {pattern}"
    return found


def section(page, heading):
    return PAGES[page].partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def attributes(kind):
    return {*dir(kind), *(field.name for field in dataclasses.fields(kind))}


def flags_of(command, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([command, "--help"])
    return set(re.findall(FLAG, capsys.readouterr().out))


def test_the_public_names_exist():
    names = shown(r"(?<!tool\.)\beveryshape\.(\w+)") - {"pytest_plugin"}
    assert {name for name in {*names, *everyshape.__all__} if not hasattr(everyshape, name)} == set()


def test_the_remedies_and_workarounds_exist():
    remedies = shown(r"\bremedies\.(\w+)\(") | shown(r"`([A-Z]\w+)`(?=,| \|)", section("fix.md", "Remedies"))
    assert remedies - {"If"} <= set(dir(everyshape.remedies))
    workarounds = shown(r"\bworkarounds\.(\w+)\(") | shown(
        r"^\| `(\w+)", section("workarounds.md", "Functions")
    )
    assert workarounds <= set(dir(everyshape.workarounds))


def test_reports_and_results_have_what_is_shown():
    reports = attributes(everyshape.CheckReport) | attributes(everyshape.FixReport)
    assert shown(r"\breport\.(?!md)(\w+)") <= reports
    first_column = " ".join(shown(r"^\| (`.*?) \|", section("results.md", "The JSON format")))
    assert shown(r"`(\w+)`", first_column) == {field.name for field in dataclasses.fields(everyshape.Result)}


@pytest.mark.parametrize("name", ["Case", "Workaround"])
def test_a_case_takes_the_fields_that_are_shown(name):
    assert shown(r"^\| `(\w+)`", section("cases.md", f"`{name}`")) <= attributes(getattr(everyshape, name))


@pytest.mark.parametrize("function", ["check", "fix"])
def test_the_keywords_are_taken(function, tmp_path):
    """The keywords are read before the model is looked for, so only a wrong one is refused first."""
    call, missing = getattr(everyshape, function), f"{tmp_path / 'missing.py'}:Net"
    keywords = {**KEYWORDS, "out": tmp_path / "fixed.onnx"} if function == "fix" else KEYWORDS
    with pytest.raises(everyshape.InputError, match=r"missing\.py"):
        call(missing, **keywords)
    with pytest.raises((everyshape.InputError, TypeError), match="misspelt"):
        call(missing, **keywords, misspelt=1)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_has_the_flags_that_it_is_shown_with(command, capsys):
    lines = [line.partition(" -- ")[0] for line in shown(rf"everyshape {command}\b([^`#|&\n]*)")]
    assert set(re.findall(FLAG, " ".join(lines))) <= flags_of(command, capsys)


def test_check_has_the_flags_in_its_tables(capsys):
    first_column = " ".join(shown(r"^\| (`--.*?) \|", PAGES["check.md"] + PAGES["inputs.md"]))
    assert shown(FLAG, first_column) <= flags_of("check", capsys)


def test_the_plugin_has_the_options_that_pytest_is_shown_with(pytestconfig):
    lines = shown(r"\bpytest (?:conformance|-p everyshape)([^`#\n]*)")
    names = {flag.removeprefix("--").replace("-", "_") for flag in shown(FLAG, " ".join(lines))}
    assert {f"everyshape_{name}" for name in names} <= vars(pytestconfig.option).keys()
