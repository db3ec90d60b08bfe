"""The size of the site's first page, and how long its search takes. It needs playwright, and chromium on PATH."""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from everyshape.cli import main

QUERIES = [
    *(
        "a",
        "conv",
        "torch.roll",
        "AdaptiveAvgPool2d",
        "torch.nn.MultiheadAttention",
        "BertForMaskedLM",
        "frobnicate",
    ),
    "Exporting the operator 'aten::linalg_inv' to ONNX opset version 17 is not supported",
    '  File "/app/model.py", line 12, in forward\n' * 2000 + "Unsupported model IR version: 10",
]
# From the keystroke until the page is laid out.
TIME_A_SEARCH = """text => {
    const [field, started] = [document.querySelector("[name=q]"), performance.now()];
    field.value = text;
    field.dispatchEvent(new Event("input", { bubbles: true }));
    document.body.offsetHeight;
    return performance.now() - started;
}"""

argparse.ArgumentParser(description=__doc__).parse_args()
chromium = shutil.which("chromium") or sys.exit("there is no chromium on PATH: install it")
with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    if code := main(["report", "--html", folder]):
        sys.exit(code)
    page, loaded = playwright.chromium.launch(executable_path=chromium).new_page(), []
    page.on("requestfinished", lambda request: loaded.append(Path(folder, request.url.rpartition("/")[2])))
    page.goto(Path(folder, "index.html").as_uri(), wait_until="networkidle")
    print(
        f"{page.evaluate('CASES.length')} cases; first page {sum(f.stat().st_size for f in loaded) / 1000:.0f} kB"
    )
    times = [page.evaluate(TIME_A_SEARCH, query) for _ in range(5) for query in QUERIES]
    print(f"search: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms of {len(times)}")
