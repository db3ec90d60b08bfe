import pytest
from publish.made_up import HOSTILE, record, result


def sections(printed):
    return {part.partition("\n")[0]: part for part in printed.split("\n\n")}


def test_regressions_fixes_and_other_changes_are_told_apart(everyshape, tmp_path):
    before = [result("a/broke"), result("a/healed", "fail"), result("a/moved", "fail"), result("a/same")]
    after = [result("a/broke", "mismatch"), result("a/healed"), result("a/moved", "fail", stage="run")]
    old, new = record(tmp_path / "old", *before), record(tmp_path / "new", *after, result("a/same"))
    code, printed = everyshape("diff", old, new)
    assert code == 1
    for title, case in {"Regressed": "a/broke", "Fixed": "a/healed", "Changed otherwise": "a/moved"}.items():
        assert case in sections(printed)[title]
    assert "a/same" not in printed


@pytest.mark.parametrize(
    "tonight",
    [
        [result("a/other")],
        [result("a/one", "skip", message="no stack")],
        [result("a/one", "fail", message="timed out after 300 s", transient=True)],
    ],
    ids=["missing", "skipped", "timed out"],
)
def test_a_cell_without_a_firm_verdict_is_not_run_and_no_change(everyshape, tmp_path, tonight):
    old, new = record(tmp_path / "old", result("a/one")), record(tmp_path / "new", *tonight)
    code, printed = everyshape("diff", old, new)
    assert code == 0
    assert "1 cell" in sections(printed)["Not run"]


@pytest.mark.parametrize("name", ["empty.json", "empty"])
def test_nothing_to_compare_with_is_bad_input_on_either_side(everyshape, tmp_path, name):
    (tmp_path / "empty.json").write_text('{"schema": 1, "results": []}')
    (tmp_path / "empty").mkdir()
    sides = [record(tmp_path / "old", result("a/one")), tmp_path / name]
    for old, new in (sides, reversed(sides)):
        code, printed = everyshape("diff", old, new)
        assert (code, f"no results in {tmp_path / name}" in printed) == (2, True)


def test_two_torch_versions_of_one_record(everyshape, tmp_path):
    record(tmp_path, result("a/one", torch="1.8.0"), result("a/one", "fail", "1.12.1"), result("a/one"))
    assert "Regressed" in sections(everyshape("diff", "1.8", "1.12", "--record", tmp_path)[1])
    assert "Fixed" in sections(everyshape("diff", "1.12.1", "latest", "--record", tmp_path)[1])
    code, printed = everyshape("diff", "1.8", "1.9", "--record", tmp_path)
    assert code == 2
    assert "no torch 1.9: it has 1.8.0, 1.12.1, 2.13.0" in printed


def test_a_message_cannot_break_the_job_summary(everyshape, tmp_path):
    old = record(tmp_path / "old", result("a/one"))
    new = record(tmp_path / "new", result("a/one", "fail", message=HOSTILE))
    row = everyshape("diff", old, new, "--markdown")[1].strip().splitlines()[-1]
    assert row.replace("\\|", "").count("|") == 5
    assert "\\<img" in row


@pytest.mark.parametrize(
    ("platform", "was", "error", "code"),
    [
        ("linux x86_64 avx2", "pass", 2e-6, 1),
        ("darwin arm64", "pass", None, 0),
        ("darwin arm64", "fail", None, 1),
        ("linux x86_64 avx512", "pass", 2e-6, 0),
        # Vector instructions move the last digits. They change no shape, and mend no export.
        ("linux x86_64 avx512", "pass", 3.3, 1),
        ("linux x86_64 avx512", "pass", None, 1),
        ("linux x86_64 avx512", "fail", 2e-6, 1),
    ],
)
def test_only_what_another_processor_can_cause_is_no_change(everyshape, tmp_path, platform, was, error, code):
    old = record(tmp_path / "old", result("a/one", was, platform="linux x86_64 avx2"))
    difference = {"output": "0", "error": error, "allowed": error and 1e-6}
    new = record(tmp_path / "new", result("a/one", "mismatch", platform=platform, difference=difference))
    exit_code, printed = everyshape("diff", old, new)
    assert (exit_code, "different on another platform" in printed) == (code, not code)


def test_a_cell_that_did_not_run_before_is_counted_and_is_no_change(everyshape, tmp_path):
    new = record(tmp_path / "new", result("a/one"), result("a/other", "mismatch"))
    code, printed = everyshape("diff", record(tmp_path / "old", result("a/one")), new)
    assert (code, "a/other" in printed) == (0, False)
    assert "1 cell, now mismatch" in sections(printed)["Not run before"]
