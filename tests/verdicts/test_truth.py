"""Each model gets its true verdict, and a report that says why."""

import re
import subprocess
import sys

import pytest
from verdicts import models

from everyshape.report.terminal import detail


@pytest.mark.parametrize("name", models.TRUTH)
def test_the_verdict_is_the_true_one(checked, name):
    result = checked(name)
    assert result.status == models.TRUTH[name][0], detail(result)


def test_what_matters_about_the_values_is_said_and_they_are_shrunk(checked):
    repeated, phase, token = map(checked, ["AddsAtRepeatedIndices", "Phase", "BranchOnOneToken"])
    assert (repeated.counterexample, repeated.values) == ({"n": 2}, "a repeated index in at")
    assert "at=[" in repeated.simplest_values
    assert (phase.values, phase.simplest_values) in [
        ("im == 0 and re == 0", "re=[0], im=[0]"),
        ("im == 0 and re < 0", "re=[-1], im=[0]"),
    ]
    assert (token.values, token.simplest_values) == ("ids == 777", "ids=[777]")
    assert "with         ids == 777\n  simplest     ids=[777]" in detail(token)


def test_a_fault_of_sizes_names_no_values(checked):
    found = checked("BandBehindLenAndInt")
    assert (found.counterexample, found.values, found.replay) == ({"n": 4288}, None, {"seed": 0, "masks": {}})


def test_a_pass_says_what_it_covered(checked):
    router, partial = checked("HalfPrecisionRouter"), checked("OneOutputSaysNothing")
    assert {"random", "the whole table behind ids", "zeros", "repeats", "ends of ranges"} <= set(
        router.coverage["values"]
    )
    assert partial.coverage["informative"]["never"] == 0 < partial.coverage["informative"]["y"]
    assert "uncompared   output 'never': always empty" in detail(partial)
    assert "another valid choice" in checked("TopAmongManyEqualScores").coverage["uncompared"][0]


def test_a_branch_that_was_never_taken_is_named(checked):
    line = models.BranchThatChangesNothing.forward.__code__.co_firstlineno + 1
    (note,) = checked("BranchThatChangesNothing").notes
    assert f"models.py:{line} the other way" in note


def test_an_extreme_value_is_a_caveat_unless_asked_for(checked):
    passed, strict = checked("LogProbability"), checked("LogProbability", values="extreme")
    caveat = passed.caveats[0]
    assert (caveat["values"], caveat["counterexample"].keys()) == ("large magnitudes", {"n"})
    assert "caveat       with large magnitudes at n=" in detail(passed)
    assert (strict.status, strict.caveats) == ("mismatch", [])
    assert "NaN or infinity out of place" in strict.message


def test_a_declared_range_has_no_extremes(checked):
    assert checked("LongRunningSum", values="extreme").status == "pass"


@pytest.mark.parametrize(
    ("name", "attribute"), [("RunningTotal", "total"), ("ScaledByItsFirstInput", "first")]
)
def test_lost_state_is_named(checked, name, attribute):
    assert f"keeps state in {attribute}, which" in checked(name).message


def test_the_reproducer_of_lost_state_shows_it(checked):
    found = checked("RunningTotal", diagnose=True)
    shown = subprocess.run(
        [sys.executable, f"{found.reproducer}/reproduce.py"], capture_output=True, text=True
    )
    assert (found.blame["layer"], shown.returncode, "keeps state" in shown.stderr) == ("capture", 1, True)


def test_each_input_meets_a_fresh_model(checked):
    assert checked("StretchesPastSixteen", diagnose=True).condition == "n > 16"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("RandomInOneColumnWhenLong", "not deterministic"), ("NeverFindsAnything", "nothing was shown")],
)
def test_what_cannot_be_judged_says_why(checked, name, cause):
    assert cause in checked(name).message


@pytest.mark.parametrize("name", ["Phase", "BranchOnANarrowBand", "BandBehindLenAndInt", "KeepsOnlyRareRows"])
def test_a_diagnosed_report_agrees_with_itself(checked, name):
    found = checked(name, diagnose=True, diagnose_time=20)
    drawn = sum(len(re.findall("[x!]", row)) for row in found.region["rows"])
    assert found.shapes["run"] >= found.shapes["failed"] >= max(drawn, len(found.failing_sizes), 1)
    listed = [sizes for sizes in found.failing_sizes if sizes != found.counterexample]
    assert found.nearest_pass not in listed
