"""A real browser, on pages that are opened from disk."""

import contextlib
import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

from everyshape.table.generated import slug

PROJECT = "https://example.org/team/everyshape"
SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 844}}


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium") or pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextlib.contextmanager
def tab_of(browser, screen, offline=True):
    """A script error, a dialog or a request that leaves the disk fails the test."""
    faults = []
    page = browser.new_page(
        offline=offline, viewport=SCREENS[screen], permissions=["clipboard-read", "clipboard-write"]
    )
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("requestfailed", lambda request: request.url.startswith("file:") or faults.append(request))
    yield page
    page.close()
    assert faults == []


def page_of(case):
    return f"cases/{slug(case)}.html"


def hits(page):
    return page.locator(".answers .name > a, .matrix a").all_inner_texts()


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    return hits(page)


def barriers(page):
    return [(each["id"], each["nodes"][0]["html"]) for each in Axe().run(page).response["violations"]]
