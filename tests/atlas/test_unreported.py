"""The pages of the silent faults that nobody has reported upstream."""

import json
import re
import subprocess
import sys

import pytest

from everyshape.registry import load_cases
from everyshape.sources.shipped import ATLAS, REPORTS

PAGES = sorted((REPORTS / "unreported").glob("*.md"))


def script_and_output(page):
    return re.findall(r"```\w+\n(.*?)\n```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_each_cause_with_no_report_has_a_page_with_a_short_plain_script():
    causes = load_cases(list(json.loads((ATLAS / "causes.json").read_bytes()))).subjects
    unreported = {subject.id.partition("/")[2] for subject in causes if not subject.case.sources}
    assert unreported <= {page.stem for page in PAGES}
    for script, output in map(script_and_output, PAGES):
        assert len(script.splitlines()) < 30
        assert "everyshape" not in script
        eager, graph = (line.split(None, 1)[1] for line in output.splitlines())
        assert eager != graph


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_its_script_prints_what_the_page_shows(page, tmp_path):
    script, output = script_and_output(page)
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert ran.stdout.splitlines()[-2:] == output.splitlines()
