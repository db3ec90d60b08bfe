"""The site in a real browser, opened from disk."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from publish.made_up import HOSTILE, blame, result

from everyshape.report.site import site
from everyshape.sources.case_reader import read_case
from everyshape.sources.registry import load_cases

DIVIDE, UNFOLD, GREEN = "floor_shape/ceil_by_negation", "unfold/one_hot_kernel", "transpose/dynamic_batch"
ERROR = "RuntimeError: Unsupported: ONNX export of convolution for kernel of unknown shape."
DIAGNOSIS = {
    "counterexample": {"batch": 1, "t": 5},
    "condition": "t % 4 != 0",
    "blame": blame("Div"),
    "region": {"x": "t", "xs": list(range(4, 44)), "y": None, "ys": [], "rows": [".xxx" * 10], "fixed": {}},
}
RESULTS = [
    result(DIVIDE, "mismatch", message="output 0 has another shape", **DIAGNOSIS),
    result(DIVIDE, variant="NonNegativeDividend"),
    result(DIVIDE, exporter="dynamo", opset=18),
    result(UNFOLD, torch="1.8.0", opset=13),
    result(UNFOLD, "fail", opset=13, message=ERROR),
    result(GREEN),
    result(GREEN, "skip", runtime="ort-cuda", message="no GPU"),
    result("odd/text", "fail", opset=13, message=HOSTILE, condition=HOSTILE, blame=blame(HOSTILE)),
]
HOSTILE_CASE = f"""{HOSTILE!r}
class Net:
    "</pre><img src=x onerror=alert(1)>"
case = Case(Net, inputs={{"x": "float32[n]"}}, dims={{"n": (1, 4)}}, sources=["javascript:alert(1)"])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "text.py").write_text(HOSTILE_CASE)
    subjects = [*load_cases([DIVIDE, UNFOLD, GREEN]).subjects, read_case(folder / "text.py", "odd/text")]
    site(RESULTS, subjects).write(folder)
    return folder


@pytest.fixture(scope="module")
def tab():
    chromium = shutil.which("chromium") or pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page(offline=True)


@pytest.fixture
def page(tab, folder):
    """The index. A script error, a dialog or a request that leaves the disk fails the test."""
    faults = []
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    tab.on("requestfailed", lambda request: faults.append(request))
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.goto((folder / "index.html").as_uri())
    yield tab
    assert faults == []


def shown(page):
    return page.locator("tr[data-case]:visible").evaluate_all("rows => rows.map(row => row.dataset.case)")


def test_the_matrix_gives_each_status_a_glyph_and_a_name(page):
    assert page.locator("th.torch").all_inner_texts() == ["1.8.0", "2.13.0", "2.13.0", "2.13.0"]
    row = page.locator(f"[data-case='{UNFOLD}']")
    assert row.locator("td").all_inner_texts() == ["✓", "✗·", "·", "·"]
    expect(row.get_by_role("img", name="fail: torchscript@13")).to_have_text("✗")
    expect(page.get_by_role("img", name="mismatch: torchscript@17")).to_have_text("≠")
    expect(row).to_contain_text("regressed in 2.13.0")
    expect(page.locator("#ran")).to_contain_text("ort-cuda: not run. no GPU")


def test_search_by_error_text_or_operator(page):
    searches = {
        "kernel of unknown shape": [UNFOLD],
        f'File "/app/export.py", line 9, in main torch.onnx.errors.{ERROR} [Caused by the value 12]': [
            UNFOLD
        ],
        "Div": [DIVIDE],
        "conv1d": [UNFOLD],
        "CUDA out of memory": [],
    }
    for query, cases in searches.items():
        page.get_by_label("Search").fill(query)
        assert shown(page) == cases, query
    expect(page.locator("#nothing")).to_be_visible()


def test_filters_combine_and_survive_a_reload(page):
    page.select_option("[name=status]", "pass")
    assert shown(page) == [DIVIDE, GREEN, UNFOLD]
    page.select_option("[name=exporter]", "torchscript")
    page.select_option("[name=torch]", "2.13.0")
    page.reload()
    assert shown(page) == [GREEN]
    assert page.locator("th.torch:visible").count() == 2
    page.get_by_role("button", name="Reset").click()
    expect(page.locator("#shown")).to_have_text("4 of 4 cases")
    page.select_option("[name=change]", "regressed")
    assert shown(page) == [UNFOLD]


def test_the_page_of_a_case(page):
    page.get_by_role("link", name="ceil_by_negation").click()
    for text in (
        "batch=1, t=5",
        "t % 4 != 0",
        "translation, node Div, model.py:12",
        "NonNegativeDividend passes",
    ):
        expect(page.locator(".finding")).to_contain_text(text)
    assert (
        page.locator(".picture img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 600
    )
    expect(page.locator(".source").first).to_contain_text("blocks = -(-length // 4)")
    expect(page.locator(".workaround .source")).to_contain_text("blocks = (length + 3) // 4")
    expect(page.locator(".workaround dd")).to_have_text("torchscript@17, torch 2.13.0, on ort-cpu")


def test_messages_and_source_stay_text(page):
    page.get_by_label("Search").fill("onerror")
    assert (shown(page), page.locator("img").count()) == (["odd/text"], 0)
    page.get_by_role("link", name="text", exact=True).click()
    assert page.locator(".message").text_content() == HOSTILE
    expect(page.locator(".source").first).to_contain_text("</pre><img src=x onerror=alert(1)>")
    assert page.locator("img, script, a[href^=javascript]").count() == 0


def test_no_page_is_wider_than_a_phone(page, folder):
    page.set_viewport_size({"width": 360, "height": 740})
    for path in sorted(folder.rglob("*.html")):
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path.name
