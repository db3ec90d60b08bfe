"""An inconclusive result is a verdict of its own wherever results go, and an unfinished one is no verdict."""

import pytest
from publish.made_up import record, result

from everyshape.results.files import write_json
from everyshape.results.record import read_results
from everyshape.results.record_match import RecordMatch, match_record
from everyshape.table.advice import history
from everyshape.table.diff import Pair, Transition

WHY = "output 1 was never compared"
PASS, MISMATCH = result("a/one"), result("a/one", "mismatch")
INCONCLUSIVE = result("a/one", "inconclusive", message=WHY)
UNFINISHED = result("a/one", "inconclusive", message="interrupted", unfinished=True)
UNFINISHED_FINDING = result("a/one", "mismatch", unfinished=True)


@pytest.mark.parametrize(
    ("old", "new", "match", "transition"),
    [
        (INCONCLUSIVE, INCONCLUSIVE, RecordMatch.SAME, Transition.SAME),
        (PASS, INCONCLUSIVE, RecordMatch.CHANGED, Transition.CHANGED),
        (MISMATCH, INCONCLUSIVE, RecordMatch.CHANGED, Transition.CHANGED),
        (INCONCLUSIVE, PASS, RecordMatch.CHANGED, Transition.CHANGED),
        (INCONCLUSIVE, MISMATCH, RecordMatch.NEW, Transition.CHANGED),
        (None, INCONCLUSIVE, RecordMatch.NO_RECORD, Transition.NEW),
        (PASS, UNFINISHED, RecordMatch.NOT_RUN, Transition.NOT_RUN),
        (INCONCLUSIVE, UNFINISHED, RecordMatch.NOT_RUN, Transition.NOT_RUN),
    ],
)
def test_it_is_a_change_and_never_a_fix(old, new, match, transition):
    assert (match_record(new, old), Pair(old, new).kind) == (match, transition)


def test_it_is_no_fix_in_the_history_of_a_case():
    assert history([result("a/one", "mismatch", torch="2.9.1"), INCONCLUSIVE]) == []


def test_a_record_keeps_it_with_its_assumptions(tmp_path):
    assumed = result("a/one", "inconclusive", assumptions=[{"fact": "x is a mask", "ground": "experiment"}])
    assert read_results(record(record(tmp_path, PASS), assumed)) == [assumed]


@pytest.mark.parametrize("unfinished", [UNFINISHED, UNFINISHED_FINDING])
def test_an_unfinished_result_never_enters_a_record(everyshape, tmp_path, unfinished):
    assert read_results(record(tmp_path / "empty", unfinished)) == []
    write_json(tmp_path / "run.json", [unfinished, result("a/two")])
    out = record(tmp_path / "out", PASS)
    code, printed = everyshape("merge", tmp_path / "run.json", "--out", out, "--replace")
    assert (code, read_results(out)) == (0, [PASS, result("a/two")])
    assert "left out 1 unfinished result" in printed


def test_it_conflicts_with_a_pass_in_a_merge(everyshape, tmp_path):
    runs = record(tmp_path / "left", PASS), record(tmp_path / "right", INCONCLUSIVE)
    code, printed = everyshape("merge", *runs, "--out", tmp_path / "out")
    assert (code, "but inconclusive in" in printed) == (2, True)


def test_diff_gives_its_reason(everyshape, tmp_path):
    code, printed = everyshape("diff", record(tmp_path / "old", PASS), record(tmp_path / "new", INCONCLUSIVE))
    assert (code, f"pass to inconclusive, 1 cell: {WHY}" in printed) == (1, True)


def test_the_pages_mark_it_and_give_its_reason(everyshape, tmp_path):
    record(tmp_path, INCONCLUSIVE, result("op/abs", "inconclusive", message=WHY))
    assert everyshape("report", tmp_path, "--out", tmp_path)[0] == 0
    pages = {path.name: path.read_text(encoding="utf-8") for path in tmp_path.rglob("*.md")}
    assert "| 🌓 inconclusive |" in pages["README.md"]
    assert "### Inconclusive" in pages["atlas.md"]
    assert "With none" not in pages["atlas.md"]
    for name in ("a.md", "op.md"):
        assert f"### 🌓 Inconclusive\n\n- Message: `{WHY}`" in pages[name]
    assert "◐ inconclusive" in everyshape("report", tmp_path)[1].partition("a/one")[2].splitlines()[0]


def test_explain_says_neither_that_it_fails_nor_that_it_is_safe(everyshape, tmp_path):
    record(tmp_path, result("op/abs", "inconclusive", message=WHY))
    by_id = everyshape("explain", "op/abs", "--record", tmp_path)[1]
    assert f"inconclusive: {WHY}" in by_id
    assert "fails on" not in by_id
    assert f"Inconclusive: {WHY}" in everyshape("explain", "torch.abs", "--record", tmp_path)[1]
