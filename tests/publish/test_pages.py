"""The Markdown pages say what the results say, and nothing else."""

import collections
import re

import pytest
from markdown_it import MarkdownIt
from publish.made_up import HOSTILE, blame, record, result

from everyshape.atlas.catalog import is_in_atlas
from everyshape.registry import case_files
from everyshape.results.record import read_results
from everyshape.sources.shipped import REPORTS

STATUSES = {
    "✅": "pass",
    "📐": "pass",
    "🔶": "mismatch",
    "❌": "fail",
    "🌓": "inconclusive",
    "❔": "invalid",
    "·": "skip",
}
EXPORTERS = {"ts": "torchscript", "axes": "dynamo-axes"}


@pytest.fixture(scope="module")
def recorded():
    results = read_results(REPORTS)
    assert results, "the record is empty"
    return results


def overview_cells(readme):
    """The statuses that the overview shows, by case, runtime, exporter and torch."""
    for line in readme.partition("## What `everyshape fix` repairs")[0].splitlines():
        first, *cells = line.strip("| ").split(" | ")
        if first == "case":
            names = [["ort-cpu", *cell.removesuffix("<br>*not run*").split("<br>")][-3:] for cell in cells]
            columns = [(runtime, EXPORTERS.get(short, short), torch) for runtime, short, torch in names]
        elif line.startswith("|") and (link := re.fullmatch(r"\[.*\]\(families/(\w+)\.md#(\w+)\)", first)):
            for column, cell in zip(columns, cells, strict=True):
                yield (f"{link[1]}/{link[2]}", *column), {STATUSES[c] for c in cell if c in STATUSES}


def test_the_committed_pages_are_those_of_the_record(everyshape):
    assert everyshape("report", REPORTS, "--check") == (0, "The pages match the results.\n")


def test_each_cell_of_the_overview_is_the_recorded_verdict(recorded):
    expected = collections.defaultdict(set)
    for r in recorded:
        if r.variant == "original" and r.status != "skip" and not is_in_atlas(r.case):
            expected[r.case, str(r.target.deployment), r.exporter, r.torch].add(r.status)
    shown = overview_cells((REPORTS / "README.md").read_text(encoding="utf-8"))
    assert {cell: statuses - {"skip"} for cell, statuses in shown if statuses != {"skip"}} == expected


def test_each_family_page_has_the_shapes_and_workarounds_of_its_findings(recorded):
    sections = {
        f"{page.stem}/" + re.sub(r"<a .*</a>|\\", "", section.splitlines()[0]): section
        for page in REPORTS.glob("families/*.md")
        for section in page.read_text(encoding="utf-8").split("\n## ")[1:]
    }
    faults = [r for r in recorded if r.variant == "original" and r.is_finding and not r.lacks_its_operator]
    findings = {(r.case, r.target): r for r in faults}
    assert sections.keys() == case_files().keys() | {r.case for r in faults}
    for r in findings.values():
        sizes = ", ".join(f"{dim}={size}" for dim, size in (r.counterexample or {}).items())
        assert f"`{sizes}`" in sections[r.case] or not sizes, r.key
    helping = {(r.case, r.variant) for r in recorded if r.status == "pass" and (r.case, r.target) in findings}
    offered = {
        (case, name)
        for case, text in sections.items()
        for name in re.findall(r"Workaround:\*\* `(.+?)`", text)
    }
    assert offered == helping


def test_the_record_and_its_pages_stay_small_enough_to_review(recorded):
    sizes = [path.stat().st_size for path in REPORTS.rglob("*") if path.is_file()]
    assert sum(sizes) / len(recorded) < 600
    assert max(sizes) < 1e6


def test_a_changed_result_makes_the_pages_stale_until_they_are_rebuilt(everyshape, tmp_path):
    record(tmp_path, result("a/one"), result("b/two"))
    everyshape("report", tmp_path, "--out", tmp_path)
    assert everyshape("report", tmp_path, "--check")[0] == 0
    record(tmp_path, result("a/one", "fail"))
    code, printed = everyshape("report", tmp_path, "--check")
    assert (code, "a.md" in printed, "b.md" in printed) == (1, True, False)


def test_a_workaround_is_offered_only_where_it_passes(everyshape, tmp_path):
    results = [result("a/one", "fail", torch) for torch in ("1.8.0", "2.0.1")]
    results += [
        result("a/one", "fail", "1.8.0", variant="Fix"),
        result("a/one", "pass", "2.0.1", variant="Fix"),
    ]
    everyshape("report", record(tmp_path, *results, result("a/one")), "--out", tmp_path)
    page = (tmp_path / "families/a.md").read_text(encoding="utf-8")
    assert "`Fix` passes with torchscript@17, torch 2.0.1, on ort-cpu" in page
    assert "for torchscript@17, torch 1.8.0, on ort-cpu: Move to torch 2.13.0" in page
    assert "### Fixed in torch 2.13.0\n\n- [a/one]" in (tmp_path / "README.md").read_text(encoding="utf-8")


def test_a_runtime_without_a_verdict_is_not_run(everyshape, tmp_path):
    record(tmp_path, result("a/one"), result("a/one", "skip", runtime="ort-cuda", message="no GPU"))
    everyshape("report", tmp_path, "--out", tmp_path)
    readme = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert "**ort-cuda: not run.** `no GPU`" in readme
    assert dict(overview_cells(readme))["a/one", "ort-cuda", "torchscript", "2.13.0"] == {"skip"}
    assert "ort-cuda: not run: no GPU" in everyshape("report", tmp_path)[1]


def test_text_from_a_library_stays_text(everyshape, tmp_path):
    texts = {"message": HOSTILE, "condition": HOSTILE, "notes": [HOSTILE], "blame": blame(HOSTILE)}
    record(tmp_path, result(f"../{HOSTILE}", "fail", **texts), result("a/one", variant=HOSTILE))
    everyshape("report", tmp_path, "--out", tmp_path / "pages")
    pages = [path.read_text(encoding="utf-8") for path in tmp_path.glob("pages/**/*.md")]
    html = "".join(map(MarkdownIt("commonmark").enable("table").render, pages))
    assert "&lt;img src=x onerror=alert(1)&gt; | **bold** [link](x) `tick`" in html
    assert not re.search(r'<img|</script|<strong>bold|href="x"|\x1b', html)
    assert "\x1b" not in everyshape("report", tmp_path)[1]
    assert {path.name for path in tmp_path.iterdir()} == {".everyshape", "results", "pages"}


def test_a_readme_that_was_not_generated_is_kept(everyshape, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    code, printed = everyshape("report", record(tmp_path, result("a/one")), "--out", tmp_path)
    assert (code, (tmp_path / "README.md").read_text()) == (2, "mine")
    assert "README.md was not generated" in printed
