"""Take docs/site.png of the site built from the shipped record: `python docs/screenshot.py`.

It needs the playwright package, and chromium on PATH.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from everyshape.cli import main

chromium = shutil.which("chromium") or sys.exit("there is no chromium on PATH: install it")
with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    if code := main(["report", "--html", folder]):
        sys.exit(code)
    browser = playwright.chromium.launch(executable_path=chromium)
    page = browser.new_page(viewport={"width": 1440, "height": 1080})
    page.goto(Path(folder, "index.html").as_uri())
    page.screenshot(path=Path(__file__).with_name("site.png"))
