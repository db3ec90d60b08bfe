"""The upgrade pages, `diff` and the links, held to the raw JSON by code that shares nothing with theirs."""

import collections
import functools
import html
import itertools
import json
import re
import shlex
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from everyshape.cli import diff
from everyshape.sources.shipped import REPORTS

FAULTS = ("fail", "mismatch")
KINDS = {"Regressed": "regressed", "Fixed": "fixed", "Different on another platform": "elsewhere"}


@pytest.fixture(scope="module")
def verdicts():
    """The status and stage under each torch, runtime, export and name."""
    cells = {}
    for path in (REPORTS / "results").glob("*/*.json"):
        file = json.loads(path.read_bytes())
        runtime = "+".join([*file.get("after", ()), file["runtime"]])
        for each in file["results"]:
            variant = each.get("variant", "original")
            name = each["case"] + (f" ({variant})" if variant != "original" else "")
            if each["status"] != "skip" and not each.get("transient"):
                key = file["torch"], runtime, f"{file['exporter']}@{file['opset']}", name
                cells[key] = each["status"], each.get("stage")
    return cells


def changes(verdicts, old, new):
    """The kind of each change, under the key of its new cell."""
    place, found = 0 if old[0].isdigit() else 1, {}
    for key, now in verdicts.items():
        was = verdicts.get((*key[:place], old, *key[place + 1 :])) if key[place] == new else None
        if was and was != now:
            is_regressed, is_fixed = (a[0] == "pass" and b[0] in FAULTS for a, b in ((was, now), (now, was)))
            found[key] = "regressed" if is_regressed else "fixed" if is_fixed else "changed"
    return found


def setup_of(address):
    fields = dict(parse_qsl(urlsplit(address).query))
    return fields["torch"], fields["runtime"], f"{fields['exporter']}@{fields['opset']}"


def on_the_page(text):
    for heading, section in re.findall(r"<h2>(.*?)</h2>(.*?)</section>", text, re.S):
        for name, links in re.findall(r"<li>\s*<span>(.*?)</span>(.*?)</li>", section, re.S):
            for address in re.findall('href="(.*?)"', links):
                yield (*setup_of(html.unescape(address)), html.unescape(name)), KINDS.get(heading, "changed")


def in_the_terminal(printed):
    for heading, *lines in (part.splitlines() for part in printed.split("\n\n")):
        for name, places in (line.strip().split(": ") for line in lines if line.startswith(" " * 6)):
            for torch, exports, runtime in re.findall(r"torch (\S+), (.*?) on ([^;]+)", places):
                for exporter, opsets in re.findall(r"([\w-]+)@([\d/]+)", exports):
                    for opset in opsets.split("/"):
                        yield (torch, runtime, f"{exporter}@{opset}", name), KINDS.get(heading, "changed")


def test_every_upgrade_page_and_its_diff_have_the_changes_of_the_json(
    folder, verdicts, everyshape, monkeypatch
):
    monkeypatch.setattr(diff, "read_results", functools.cache(diff.read_results))  # Only to save the time.
    pages = [path.read_text(encoding="utf-8") for path in folder.glob("upgrades/*.html")]
    assert len(pages) >= 54
    for text in pages:
        old, new = shlex.split(html.unescape(re.search("everyshape diff (.*?)</code>", text)[1]))
        expected = changes(verdicts, old, new)
        assert dict(on_the_page(text)) == expected, (old, new)
        printed = everyshape("diff", old, new, "--all")[1]
        assert dict(in_the_terminal(printed)) == expected, (old, new)
        summaries = re.search('id="summary".*?</p>', text, re.S)[0], printed.splitlines()[-1]
        for (kind, number), summary in itertools.product(
            collections.Counter(expected.values()).items(), summaries
        ):
            assert f" {number:,} {kind}" in summary, (old, new)


def test_a_diff_is_short_and_has_its_regressions_first(everyshape):
    lines = everyshape("diff", "1.12", "2.16")[1].splitlines()
    assert (lines[0], len(lines) < 200) == ("Regressed", True)
    assert not [line for line in lines if "New findings" in line]


@pytest.fixture(scope="module")
def opens(folder):
    """Whether the address of a case's page opens the finding of this setup, or none where it has none."""
    script = (folder / "setups.js").read_text(encoding="utf-8")
    targets = json.loads(script[script.index("{") :].rstrip(";\n"))["targets"]
    numbers = {(t, runtime, f"{e}@{opset}"): str(n) for n, (t, e, opset, runtime) in enumerate(targets)}

    @functools.cache
    def read(name):
        text = (folder / "cases" / name).read_text(encoding="utf-8")
        answers = re.findall(r'data-targets="(.*?)" data-finding="(\d+)"', text)
        return {n: finding for own, finding in answers for n in own.split()}, set(
            re.findall(' id="(.*?)"', text)
        )

    def check(address, setup):
        findings, ids = read(urlsplit(address).path.rpartition("/")[2])
        anchor, own = urlsplit(address).fragment, findings.get(numbers[setup], "0")
        if anchor.startswith("workaround-"):
            return anchor in ids
        return (anchor or "finding-0") == f"finding-{own}"

    return check


def test_every_link_that_names_a_setup_opens_that_setups_finding(folder, opens):
    pages = (path.read_text(encoding="utf-8") for path in folder.glob("*/*.html"))
    links = {
        html.unescape(link) for text in pages for link in re.findall(r'href="([^"]*\?torch=[^"]*)"', text)
    }
    assert len(links) > 5000
    assert [link for link in links if not opens(link, setup_of(link))] == []


@pytest.mark.parametrize(
    "setup",
    [
        ("2.13.0", "ort-cpu", "dynamo@18"),
        ("1.12.1", "ort-cpu", "torchscript@11"),
        ("2.13.0", "litert", "dynamo@18"),
    ],
)
@pytest.mark.parametrize("rest", ["", "q=conv2d", "q=kernel+of+unknown+shape", "view=torch"])
def test_every_link_of_a_search_keeps_the_setup_that_its_row_speaks_of(visit, opens, setup, rest):
    torch, runtime, (exporter, opset) = *setup[:2], setup[2].split("@")
    page = visit(f"index.html?torch={torch}&runtime={runtime}&exporter={exporter}&opset={opset}&all=1&{rest}")
    rows = page.locator(".answers .name > a, .matrix a").evaluate_all(
        "links => links.map(link => [link.href, link.closest('li')?.querySelector('.where')?.textContent])"
    )
    assert rows
    for address, where in (row for row in rows if "zoo.html" not in row[0]):
        named = where and re.fullmatch(r"torch (\S+), (\S+), (\S+)", where).group(1, 3, 2)
        assert setup_of(address) == (named or setup)
        assert opens(address, named or setup), address


def test_an_upgrade_starts_from_the_readers_torch_and_its_picker_keeps_the_focus(visit, screen):
    page = visit("index.html?torch=2.9.1")
    page.get_by_role("link", name="Upgrades").press("Enter")
    expect(page.locator("h1")).to_have_text("From torch 2.9.1 to torch 2.16.0")
    expect(page.get_by_role("heading", name="Errors that become silent wrong answers")).to_have_count(1)
    expect(page.locator("#not-run")).to_be_hidden()
    page.locator("#old").focus()
    for older in ("2.6.0", "2.0.1"):
        page.keyboard.press("ArrowDown")
        expect(page.locator("h1")).to_have_text(f"From torch {older} to torch 2.16.0")
        expect(page.locator("#old")).to_be_focused()


def test_an_upgrade_says_nothing_of_a_runtime_that_did_not_run(visit, screen):
    page = visit("upgrade.html?runtime=ort-cuda")
    expect(page.locator("#not-run")).to_contain_text("never compared with runtime ort-cuda")
    expect(page.locator("#summary")).to_contain_text("On ort-cpu")


def test_one_cause_is_one_row(visit, screen):
    page = visit("upgrade.html")
    for side, version in {"old": "ort-cpu", "new": "ort-cpu@1.16"}.items():
        with page.expect_navigation():
            page.select_option(f"#{side}", version)
    expect(page.locator(".cause summary", has_text="IR version").first).to_contain_text(
        re.compile(r"\d{3} cells")
    )
    assert page.locator(".changes li:visible").count() < 40
