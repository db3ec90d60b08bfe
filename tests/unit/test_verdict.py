"""The table of `verdict`, with a row for each way in which evidence can be missing."""

import pytest

from everyshape.evidence import (
    BadReference,
    Described,
    Evidence,
    Failed,
    Gap,
    Missing,
    Note,
    Skipped,
    Smallest,
    Tried,
    UnsureOrigin,
)
from everyshape.results.result import Key, Target
from everyshape.run.result import result_of
from everyshape.search.probe import Probe
from everyshape.search.trials import Outcome
from everyshape.verdict import verdict


def tried(kind, n, is_confirmed=True, values=None):
    return Tried(Probe.at({"n": n}, values=values), Outcome(kind, f"{kind} at {n}"), is_confirmed)


PASSES = [tried("pass", 1), tried("pass", 2)]
WRONG, RAISES = tried("mismatch", 3), tried("error", 4)
KEY = Key("model", "original", Target("2.13.0", "dynamo", 18, "ort-cpu"))
# What becomes of a search in which all else agreed.
GAPS = {
    Missing.DIM_NEVER_VARIED: "inconclusive",
    Missing.GRAPH_OUTPUT: "inconclusive",
    Missing.REFERENCE: "inconclusive",
    Missing.INFORMATION: "inconclusive",
    Missing.END_OF_SEARCH: "inconclusive",
    Missing.EDGE: "inconclusive",
    Missing.SIDE: "inconclusive",
    Missing.SOME_SIZES: "pass",
    Missing.SOME_INPUTS: "pass",
    Missing.BRANCH: "pass",
    Missing.OTHER_NUMBERS: "pass",
    Missing.MODEL_OUTPUT: "pass",
    Missing.SILENT_OUTPUT: "pass",
    Missing.IGNORED: "pass",
    Missing.TIES: "pass",
    Missing.ROUNDING: "pass",
    Missing.EXTREME_VALUES: "pass",
}


@pytest.mark.parametrize("kind", Missing)
def test_each_gap_has_its_status_is_shown_and_gives_way_to_a_finding(kind):
    coverage = Described({"coverage": {"values": ["random"], "informative": {}}})
    entries = [*PASSES, Gap(kind, "this was left out"), coverage]
    result = result_of(KEY, Evidence(entries))
    assert result.status == GAPS[kind]
    shown = [result.message, *result.notes, *(result.coverage or {}).get("uncompared", ())]
    assert shown.count("this was left out") == 1
    assert verdict(Evidence([*entries, WRONG])).status == "mismatch"


@pytest.mark.parametrize(
    ("entries", "status", "message"),
    [
        ([*PASSES, Note("a remark"), tried("rejected", 3)], "pass", None),
        ([], "inconclusive", "nothing could be compared: no input ran"),
        ([tried("rejected", 1)], "inconclusive", "nothing could be compared"),
        ([tried("untried", 1)], "inconclusive", "nothing could be compared: untried at 1"),
        ([*PASSES, tried("untried", 3), tried("untried", 4)], "pass", None),
        (
            [*PASSES, *(tried("untried", n) for n in (3, 4, 5))],
            "inconclusive",
            "3 of 5 shapes could not be judged",
        ),
        ([*PASSES, *(tried("untried", 1, values={"x": [f"all:{n}"]}) for n in range(9))], "pass", None),
        ([*PASSES, RAISES], "fail", "error at 4"),
        ([*PASSES, tried("crash", 4)], "fail", "crash at 4"),
        ([RAISES, WRONG], "mismatch", "mismatch at 3"),
        ([tried("mismatch", 9), Smallest(WRONG), Smallest(RAISES)], "mismatch", "mismatch at 3"),
        ([tried("mismatch", 3, is_confirmed=False)], "inconclusive", "not yet told from rounding"),
        ([tried("mismatch", 3, is_confirmed=False), RAISES], "fail", "error at 4"),
        ([WRONG, UnsureOrigin("Name its model")], "inconclusive", "mismatch at 3. Name its model"),
        (
            [WRONG, tried("pass", 1, values={"x": ["all:0"]}), UnsureOrigin("Name it")],
            "inconclusive",
            "Name it",
        ),
        ([*PASSES, WRONG, UnsureOrigin("Name its model")], "mismatch", "mismatch at 3"),
        ([*PASSES, UnsureOrigin("Name its model")], "pass", None),
        ([Skipped("no GPU")], "skip", "no GPU"),
        ([*PASSES, WRONG, BadReference("not deterministic")], "invalid", "not deterministic"),
        ([Failed("export", "no such operator"), BadReference("it raises")], "fail", "no such operator"),
        ([Failed("export", "no such operator"), Skipped("no GPU")], "fail", "no such operator"),
    ],
)
def test_the_status_and_its_cause(entries, status, message):
    evidence = Evidence(entries)
    decided = verdict(evidence)
    assert decided.status == status
    assert message in decided.message if message else decided.message is None
    assert (verdict(evidence), list(evidence)) == (decided, entries)


def test_each_other_failure_is_listed_with_the_number_of_its_shapes():
    raising = [Tried(Probe.at({"n": n}), Outcome("error", f"no size {n}")) for n in (4, 5, 6)]
    result = result_of(KEY, Evidence([WRONG, *raising, Smallest(WRONG), Smallest(raising[0])]))
    assert (result.counterexample, result.other_failures) == (
        {"n": 3},
        [{"status": "fail", "message": "no size 4", "counterexample": {"n": 4}, "shapes": 3}],
    )
