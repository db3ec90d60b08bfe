"""What `check` prints and writes, and the command that replays a finding."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

X = "--input x=float32[n,3] --dim n=1..6"


@pytest.mark.usefixtures("warm")
class TestReport:
    def test_a_finding_has_both_shapes_and_the_size_of_the_error(self, quick, model_with, tmp_path):
        model = model_with("x * 2 if len(x) < 9 else x")
        ran = quick(
            model, "--input x=float32[n,m] --dim n=1..12,m=1..3 --shapes 60", "--junit", tmp_path / "j.xml"
        )
        assert (ran.code, ran.err.splitlines()[-1].endswith("on ort-cpu: mismatch")) == (1, True)
        assert ran.out.startswith(f"{model}: goes wrong on 1 of 1 target; exported with n=2, m=3\n")
        assert "fails at     n=9, m=1\n  passes at    n=8, m=1\n" in ran.out
        assert "differs by up to" in ran.out
        assert "(allowed: " in ran.out
        assert ran.result["shapes"] | {"run": 36, "failed": 12, "exhaustive": True} == ran.result["shapes"]
        suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
        assert (suite.get("tests"), suite.get("failures")) == ("1", "1")
        assert "n=9, m=1" in suite.find("testcase/failure").get("message")

    def test_the_replay_command_finds_the_fault_again_and_then_its_repair(self, quick, command, model_with):
        flags = (
            "--input 'x=float32[n, 3]' --dim n=1..900 --where 'n != 5' --constant 'note=it works' --seed 3"
        )
        first = quick(model_with("x * 2 if len(x) != 777 else x", "x, note"), flags)
        again = command(*first.replay)
        assert (again.code, again.result["counterexample"]) == (1, {"n": 777})
        assert again.result["message"] == first.result["message"]
        model_with("x * 2", "x, note")
        assert command(*first.replay).code == 0

    def test_the_replay_command_carries_the_mask(self, quick, command, model_with):
        model = model_with("x if mask[0, 0] or mask[0, :3].any() or not mask.any() else -x", "x, mask")
        first = quick(model, "--input x=float32[1,n] --input mask=mask[1,n] --dim n=1..16 --shapes 150")
        again = command(*first.replay)
        assert first.result["replay"]["masks"]["mask"][0].startswith("left:")
        assert (again.code, again.result["message"]) == (1, first.result["message"])

    def test_a_failed_export_is_a_finding_that_replays(self, quick, command, model_with):
        first = quick(model_with("x.unfold(0, 2, 1)"), "--input x=float32[n,3] --dim n=2..6")
        assert (first.code, first.result["stage"]) == (1, "export")
        assert "FAIL at export" in first.out
        assert command(*first.replay).result["message"] == first.result["message"]

    def test_a_budget_names_the_ranges_that_it_left_untried(self, quick, write):
        path = write("""
            import time

            class Net(torch.nn.Module):
                def forward(self, x):
                    time.sleep(0.02)
                    return x * 2
        """)
        ran = quick(f"{path}:Net", "--input x=float32[n] --dim n=1..400 --shapes 600 --budget 2s")
        assert (ran.code, ran.result["shapes"]["exhaustive"]) == (0, False)
        assert "the time budget ran out; untried: n=" in ran.out

    def test_control_characters_from_a_model_stay_text(self, quick, model_with, tmp_path):
        ran = quick(model_with(r"{'\x1b[2J<b>': x / len(x)}"), X, "--junit", tmp_path / "j.xml")
        assert ran.code == 1
        assert "\x1b" not in ran.out
        assert "<b>" in ElementTree.parse(tmp_path / "j.xml").find(".//failure").text


@pytest.mark.parametrize("verbose", [False, True])
def test_chatter_is_shown_only_when_asked_for(write, tmp_path, verbose):
    write(
        """
        class Net(torch.nn.Module):
            def forward(self, x):
                print("chatter from forward")
                return x * 2 if x.shape[1] == 3 else x
        """,
        "zoo/nets.py",
    )
    words = ["check", "zoo.nets:Net", *X.split(), "--exporter", "torchscript", *["--verbose"] * verbose]
    done = subprocess.run(
        [sys.executable, "-m", "everyshape", *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0
    assert "chatter" not in done.stdout
    if verbose:
        assert "chatter from forward" in done.stderr
        assert "TracerWarning" in done.stderr
    else:
        assert all("zoo.nets:Net: torch" in line for line in done.stderr.splitlines())
    assert [path.name for path in tmp_path.rglob("*.*")] == ["nets.py"]
