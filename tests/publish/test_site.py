"""The site of the shipped record, as a reader uses it."""

import ast
import functools
import html
import http.server
import re
import shlex
import subprocess
import sys
import threading

import pytest
from playwright.sync_api import expect
from publish.browser import PROJECT, SCREENS, barriers, hits, page_of, search, tab_of
from publish.made_up import HOSTILE, blame, result
from publish.messages import CONVOLUTION, FIRST_LINES, FOUNDING, UNKNOWN

from everyshape.atlas.catalog import FAMILIES, atlas_ids, left_out
from everyshape.registry import load_cases
from everyshape.results.record import Record
from everyshape.sources.case_reader import read_case
from everyshape.sources.shipped import REPORTS
from everyshape.table.site import site
from everyshape.zoo.catalog import zoo_entries

EVERYDAY_NAMES = {
    "resnet50": "zoo/timm-resnet50",
    "Llama 3": "model/llama",
    "t5-small": "zoo/optimum-t5_small",
    "openai/whisper-tiny": "model/whisper",
    "bert-base-uncased": "model/bert",
    "nn.TransformerEncoderLayer": "attention/encoder_layer_module",
    "nms": "op/torchvision.nms",
    "torch.roll": "op/roll",
}
HOSTILE_CASE = f"""{HOSTILE!r}
class Net:
    "</pre><img src=x onerror=alert(1)>"
case = Case(Net, inputs={{"x": "float32[n]"}}, dims={{"n": (1, 4)}}, sources=["javascript:alert(1)"])
"""


def test_the_names_that_people_know_find_their_cases_with_faults_first(visit, screen):
    page = visit()
    assert search(page, "AdaptiveAvgPool2d")[:2] == [
        "op/nn.functional.adaptive_avg_pool2d",
        "pooling/adaptive_avg_grid",
    ]
    for name, case in {
        "torch.roll": "op/roll",
        "torch.nn.MultiheadAttention": "attention/multihead_module",
        "PixelShuffle": "reshape/pixel_shuffle",
        "nn.BatchNorm2d": "op/nn.functional.batch_norm",
        "F.interpolate": "op/nn.functional.interpolate.bicubic",
        "aten::linalg_inv": "op/linalg.inv",
        "BertForMaskedLM": "model/bert",
    }.items():
        assert case in search(page, name), name
    search(page, "skip connection")
    expect(page.locator("#similar")).to_contain_text("control_flow/skip_cropped_if_needed")
    assert search(page, "frobnicate") == []
    expect(page.locator("#nothing")).to_contain_text("everyshape check")


@pytest.mark.parametrize(("name", "first"), EVERYDAY_NAMES.items())
def test_an_everyday_name_gets_its_own_answer_first_here_and_from_explain(visit, knowledge, name, first):
    assert search(visit(), name)[0] == first
    assert knowledge.explain(name).splitlines()[2] == first


def test_a_near_miss_is_a_link_and_no_answer(visit, screen):
    page = visit()
    assert {hit.partition("-")[0] for hit in search(page, "YOLO")} == {"zoo/ultralytics"}
    expect(page.locator("#similar")).to_contain_text("model/yolos")
    assert search(page, "meta-llama/Llama-3.1-8B-Instruct") == []
    expect(page.locator("#similar a").first).to_have_text("model/llama")
    expect(page.locator("#results")).not_to_contain_text("Safe")


def test_an_error_is_answered_on_the_setup_that_raised_it_and_a_keyboard_gets_there(visit, screen):
    page = visit("index.html?exporter=dynamo&torch=2.16.0")
    assert search(page, f"RuntimeError: Unsupported: {CONVOLUTION}")
    expect(page.locator(".answers .mark.pass")).to_have_count(0)
    assert (
        search(page, "Exporting the operator 'aten::linalg_inv' to ONNX opset version 17")[0]
        == "op/linalg.inv"
    )
    where = page.locator(".answers .where").first.inner_text()
    assert where == "torch 2.16.0, torchscript@17, ort-cpu"
    link = page.get_by_role("link", name="op/linalg.inv", exact=True)
    for _ in range(10):
        page.keyboard.press("Tab")
        if link.evaluate("link => link === document.activeElement"):
            break
    page.keyboard.press("Enter")
    expect(page.locator(".finding:target .message")).to_contain_text("aten::linalg_inv")
    expect(page.locator(".finding:target .message")).to_be_in_viewport()
    expect(page.locator(".answer:visible")).to_contain_text(where)


def test_a_filter_says_how_many_cases_it_knows_nothing_of(visit, screen):
    page = visit("index.html?torch=2.9.1&status=mismatch&q=F.interpolate")
    unknown = int(page.inner_text("#unknown").split()[0])
    page.get_by_role("button", name="Show them").press("Enter")
    expect(page.locator("#shown")).to_contain_text(f"not run {unknown}")


def test_a_runtime_that_gives_no_values_calls_nothing_safe(visit, screen):
    page = visit("index.html?runtime=ort-shape-infer&exporter=torchscript&family=arithmetic")
    expect(page.locator("#results .answers")).to_contain_text("Right shapes")
    expect(page.locator(".answers .mark.pass")).to_have_count(0)


def test_a_headline_says_what_mostly_happens_and_to_which_calls(visit, screen):
    page = visit(page_of("op/nn.functional.scaled_dot_product_attention"))
    expect(page.locator(".answer:visible")).to_contain_text("Safe except with a 3-D query")
    page = visit(f"{page_of('control_flow/pad_windows_if_needed')}?exporter=torchscript")
    expect(page.locator(".answer:visible")).to_contain_text("raises an error")


def test_an_architecture_has_its_picture_its_export_and_what_to_do_next(visit, screen):
    page = visit(f"{page_of('model/mobilenet_v2')}?exporter=torchscript")
    top = {part: page.locator(part).first.bounding_box()["y"] for part in ("#picture figure", "h2")}
    assert top["#picture figure"] < top["h2"]
    expect(page.locator(".export:visible")).to_contain_text(re.compile("dynamo=False.*", re.S))
    expect(page.locator(".export:visible")).to_contain_text("2: 'height', 3: 'width'")
    expect(visit(page_of("model/t5")).locator("article")).to_contain_text(
        "everyshape fix hf:NAME_OR_FOLDER --only encoder --out fixed.onnx"
    )


def test_a_workaround_says_what_to_install(visit, screen):
    page = visit(page_of("unfold/tensor_unfold"))
    expect(page.locator(".workaround", has_text="import workarounds").first).to_contain_text(
        "It needs everyshape"
    )


def test_the_first_screen_says_pytorch(visit, screen):
    expect(visit().get_by_role("heading", name="PyTorch")).to_be_in_viewport(ratio=1)


def test_the_table_of_what_ran_is_whole(visit, screen):
    table = visit("about.html").locator("table")
    edges = table.locator("td").evaluate_all("cells => cells.map(cell => cell.getBoundingClientRect().right)")
    assert max(edges) <= SCREENS[screen]["width"]


def test_an_address_with_a_doubled_slash_can_be_navigated(browser, folder, screen):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with tab_of(browser, screen, offline=False) as page:
            page.goto(f"http://127.0.0.1:{server.server_port}//index.html")
            page.select_option("[name=exporter]", "torchscript")
            assert search(page, "torch.roll")[0] == "op/roll"
            page.get_by_role("link", name="op/roll", exact=True).click()
            expect(page.locator(".answer:visible")).to_contain_text("torchscript@17")
        server.shutdown()


def test_the_site_and_explain_understand_each_message_alike(visit, knowledge):
    recorded = {each.message for each in Record(REPORTS).findings() if each.status == "fail"}
    texts = [*sorted(recorded), *(text for _, text in FOUNDING), *(text for text, _ in FIRST_LINES), *UNKNOWN]
    in_browser = visit().evaluate(
        """texts => texts.map(understand).map(each => each &&
            [each.meaning, each.causes.map(cause => cause.text), each.instances.map(([at]) => CASES[at].id)])""",
        texts,
    )
    for text, theirs in zip(texts, in_browser, strict=True):
        ours = knowledge.errors.understand(text)
        assert theirs == (
            ours and [ours.meaning, [c.text for c in ours.causes], [i.case for i in ours.instances]]
        ), text


def test_the_answer_comes_first_and_follows_the_setup(visit, screen):
    page = visit(page_of("recurrent/gru_streaming"))
    answer = page.locator(".answer:visible")
    expect(answer).to_be_in_viewport(ratio=1)
    expect(answer).to_contain_text(re.compile("Broken: .* at every size but the exported one.*Fix: ", re.S))
    expect(page.locator("[name=exporter] option:checked")).to_have_text("dynamo (default)")
    page.select_option("[name=exporter]", "torchscript")
    expect(answer).to_contain_text("Safe: it agrees")
    expect(visit(page_of("floor_shape/ceil_by_negation")).locator(".answer:visible")).to_contain_text(
        "Safe except when t % 4 != 0"
    )


def test_what_never_ran_says_so(visit):
    page = visit("index.html?torch=1.8.0&exporter=dynamo&status=mismatch")
    expect(page.locator("#results")).to_contain_text("Not run")
    expect(page.locator("#nothing")).to_have_count(0)
    expect(visit("index.html?runtime=ort-cuda").locator("#not-run")).to_contain_text("no usable")
    answer = visit(f"{page_of('op/roll')}?torch=1.8.0").locator(".answer:visible")
    expect(answer).to_contain_text("Not run")
    answer.get_by_role("link").click()
    expect(answer).not_to_contain_text("Not run")


def test_the_address_is_the_view(visit, screen):
    page = visit()
    everything = hits(page)
    page.select_option("[name=status]", "pass")
    page.select_option("[name=exporter]", "torchscript")
    page.get_by_role("searchbox").press_sequentially("pad")
    chosen = hits(page)
    assert chosen
    page.reload()
    assert hits(page) == chosen
    page.get_by_role("link", name="About").click()
    page.wait_for_url("**/about.html?*")
    page.get_by_role("link", name="everyshape").first.click()
    page.wait_for_url("**/index.html?*")
    assert hits(page) == chosen
    for _ in range(5):
        page.go_back()
    assert (hits(page), page.url.endswith("index.html")) == (everything, True)
    page.go_forward()
    expect(page.locator("[name=status]")).to_have_value("pass")


def test_a_pasted_link_takes_the_place_of_the_view_and_is_not_ignored(visit):
    page = visit("index.html?status=pass")
    page.evaluate("location.hash = 'torch=2.9'")
    expect(page.locator("[name=torch]")).to_have_value("2.9.1")
    expect(page.locator("[name=status]")).to_have_value("")
    expect(visit("index.html?torch=2.7&colour=red").get_by_role("alert")).to_contain_text(
        re.compile("no torch “2.7”.*“colour”")
    )


def test_back_returns_to_the_place_in_the_table(visit, screen):
    page = visit("index.html?view=runtime&family=model&all=1")
    link = page.locator(".matrix a").nth(100)
    link.scroll_into_view_if_needed()
    left = page.locator(".scroll").evaluate("frame => (frame.scrollLeft = 90, frame.scrollLeft)")
    link.click()
    expect(page.locator(".answer:visible")).to_have_count(1)
    page.go_back()
    expect(link).to_be_in_viewport()
    assert page.locator(".scroll").evaluate("frame => frame.scrollLeft") == left


def test_a_picture_has_the_export_shape_and_counts_do_not_clash(folder):
    pictures = 0
    for path in folder.glob("cases/*.html"):
        text = path.read_text(encoding="utf-8")
        pictures += text.count('<figure class="picture">')
        assert text.count('<figure class="picture">') == text.count(' exported">'), path.name
        assert not re.search(r"all \d+ shapes tried", text), path.name
        for finding in text.split('class="card finding"')[1:]:
            counted = re.search(r"\d+ of (\d+) fail", finding)
            assert not counted or int(counted[1]) >= len(
                re.findall('<td class="(?:pass|mismatch|fail)', finding)
            )
    assert pictures > 100


def test_every_operator_and_architecture_has_a_page_that_links_to_the_project(folder):
    for case in (case for family in FAMILIES for case in [*atlas_ids(family), *left_out(family)]):
        text = (folder / page_of(case)).read_text(encoding="utf-8")
        assert f'href="{PROJECT}"' in text
        assert f"pip install git+{PROJECT}" in text


def test_the_first_page_is_small(visit, folder):
    loaded = (
        visit()
        .locator("script[src], link[rel=stylesheet]")
        .evaluate_all("parts => parts.map(part => part.getAttribute('src') ?? part.getAttribute('href'))")
    )
    assert sum((folder / name).stat().st_size for name in ["index.html", *loaded]) < 500_000


@pytest.mark.parametrize(
    "address",
    [
        "index.html",
        "index.html?q=conv&view=runtime",
        "index.html?q=Unsupported+model+IR+version",
        "upgrade.html",
        "about.html",
        "zoo.html",
        f"{page_of('pooling/adaptive_avg_grid')}#finding-1",
        page_of("op/cross"),
    ],
)
@pytest.mark.slow
def test_a_page_fits_the_screen_and_has_no_barrier(visit, screen, address):
    page = visit(address)
    page.emulate_media(color_scheme="dark" if screen == "phone" else "light")
    assert page.evaluate("document.documentElement.scrollWidth") == SCREENS[screen]["width"]
    assert barriers(page) == []


@pytest.mark.parametrize("screen", ["phone"])
def test_on_a_phone_the_first_screen_has_content_and_each_choice_can_be_read(visit, screen):
    page = visit("index.html?status=mismatch&runtime=ort-transformers%2Bort-cpu")
    expect(page.locator(".answers li").first).to_be_in_viewport(ratio=0.5)
    cut_off = page.locator("select").evaluate_all(
        """fields => fields.filter(field => {
            const pen = new OffscreenCanvas(1, 1).getContext("2d");
            pen.font = getComputedStyle(field).font;
            return pen.measureText(field.selectedOptions[0].text).width > field.clientWidth - 30;
        }).map(field => field.name)"""
    )
    assert cut_off == []
    newest = visit(page_of("attention/multihead_module")).locator(".verdicts th").nth(1)
    newest.scroll_into_view_if_needed()
    expect(newest).to_have_text("2.16")
    expect(page.locator(".verdicts thead tr").first).to_be_in_viewport(ratio=1)


def test_each_block_of_code_has_a_button_that_copies_it(visit):
    page = visit(page_of("unfold/tensor_unfold"))
    assert page.locator("pre").count() == page.get_by_role("button", name="Copy", include_hidden=True).count()
    page.locator(".workaround").get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert (
        page.evaluate("navigator.clipboard.readText()")
        == page.locator(".workaround pre").first.text_content()
    )


def blocks_in(folder, language):
    found = (
        html.unescape(re.sub("<[^>]*>", "", block))
        for path in folder.rglob("*.html")
        for block in re.findall(
            f'data-language="{language}".*?><code>(.*?)</code>', path.read_text("utf-8"), re.S
        )
    )
    return sorted(set(found))


def test_every_block_of_python_runs_as_displayed(folder, tmp_path):
    """Running a block does not look into its functions, so ruff does. The zoo's packages run in their own stacks."""
    elsewhere = "|".join({entry.package.replace("-", "_") for entry in zoo_entries()} | {"_weights"})
    blocks = blocks_in(folder, "python")
    assert len(blocks) > 1500
    for number, block in enumerate(blocks):
        (path := tmp_path / f"block{number}.py").write_text(block, encoding="utf-8")
        if not re.search(rf"(?m)^(import|from) ({elsewhere})\b", block):
            exec(compile(ast.parse(block), path, "exec"), {"__name__": __name__})
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select", "F821", tmp_path]
    done = subprocess.run(ruff, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_every_command_is_one_that_works(folder):
    """Other tests run these verbs, and each `diff` has a page only because it was made."""
    commands = {
        tuple(shlex.split(line)) for block in blocks_in(folder, "shell") for line in block.splitlines()
    }
    named = [words[2] for words in commands if words[:2] == ("everyshape", "run")]
    assert {subject.id for subject in load_cases(named).subjects} >= set(named)
    others = {
        re.sub(r"hf:\S+", "hf:", " ".join(words)) for words in commands if words[1] not in ("run", "diff")
    }
    assert others == {
        *(f"everyshape check {model}" for model in ("export.py", "hf:")),
        *(f"everyshape fix {model} --out fixed.onnx" for model in ("export.py", "hf:", "hf: --only encoder")),
        f"pip install git+{PROJECT}",
    }


def test_messages_and_source_stay_text(visit, tmp_path):
    (tmp_path / "text.py").write_text(HOSTILE_CASE)
    texts = {"message": HOSTILE, "condition": HOSTILE, "blame": blame(HOSTILE), "counterexample": {"n": 1}}
    results = [
        result("odd/text", "fail", **texts),
        result("odd/text", torch="1.8.0"),
        result(HOSTILE, torch=HOSTILE),
    ]
    site(results, [read_case(tmp_path / "text.py", "odd/text")]).write(tmp_path / "site")
    page = visit(root=tmp_path / "site")
    assert (search(page, "odd/text")[0], page.locator("img").count()) == ("odd/text", 0)
    page.get_by_role("link", name="odd/text").click()
    assert page.locator(".message").text_content() == HOSTILE
    expect(page.locator(".source").first).to_contain_text("</pre><img src=x onerror=alert(1)>")
    for path in (tmp_path / "site").rglob("*.html"):
        visit(path.relative_to(tmp_path / "site").as_posix(), tmp_path / "site")
        assert page.locator("img, a[href^=javascript]").count() == 0


def test_an_inconclusive_case_has_its_own_mark_filter_and_answer(visit, tmp_path):
    results = [result("a/open", "inconclusive", message="output 1 was never compared"), result("a/safe")]
    site(results, []).write(tmp_path)
    page = visit("index.html?status=inconclusive", tmp_path)
    assert hits(page) == ["a/open"]
    expect(page.locator("#shown")).to_have_text("1 of 2 cases: inconclusive 1")
    expect(page.locator("#results .legend")).to_contain_text("◐ inconclusive")
    page = visit(page_of("a/open"), tmp_path)
    expect(page.locator(".answer.inconclusive")).to_contain_text("Inconclusive: output 1 was never compared")
    assert barriers(page) == []
