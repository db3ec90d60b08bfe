"""A command line, a table of pyproject.toml and a call from Python all give the same options."""

import shlex

import pytest

from everyshape import cli
from everyshape.api.check import options_of_call
from everyshape.cli.project import configured_checks
from everyshape.options import Options, command_line
from everyshape.spec.errors import InputError

FLAGS = (
    "m.py:Net --input 'x=float32[b,t]' --dim b=1..4,t=2..9 --constant gain=2.5"
    " --opset 17,18 --budget 1m --no-diagnose"
)
TABLE = """
[tool.everyshape.models.net]
model = "m.py:Net"
input = { x = "float32[b,t]" }
dim = { b = "1..4", t = "2..9" }
constant = { gain = 2.5 }
opset = [17, 18]
budget = "1m"
no-diagnose = true
"""


def of_command(words):
    with configured_checks(vars(cli._parser(["check"]).parse_args(["check", *words]))) as checks:
        (options,) = checks.values()
    return options


def test_the_three_ways_agree(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(TABLE)
    monkeypatch.chdir(tmp_path)
    keywords = {"constants": {"gain": 2.5}, "opset": range(17, 19), "budget": 60, "diagnose": False}
    called = options_of_call("check", "m.py:Net", {"x": "float32[b,t]"}, {"b": "1..4", "t": "2..9"}, keywords)
    assert of_command(shlex.split(FLAGS)) == of_command(["net"]) == called
    assert (called.budget, called.opset, called.diagnosis_seconds) == (60, (17, 18), 0)


def test_a_command_that_is_written_reads_back_as_the_same_options():
    given = {"constants": {"mode": "a b", "digits": "12"}, "dims": {"t": "2..9"}, "where": ("t % 2 == 0",)}
    assert of_command(shlex.split(command_line("check", "m.py:Net", given))[2:]) == Options(
        model="m.py:Net", **given
    )


@pytest.mark.parametrize(
    "given", [{"shapes": 0}, {"seed": "x"}, {"opset": 100}, {"values": "odd"}, {"diagnose": "no"}]
)
def test_a_bad_value_is_refused_by_name(given):
    with pytest.raises(InputError, match=next(iter(given))):
        Options.read(given)
