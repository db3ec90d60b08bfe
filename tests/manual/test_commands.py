"""Each command in a code block of the manual is run, page by page, in a copy of the checkout."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from everyshape.stacks.build import ensure_built
from everyshape.stacks.catalog import find_runtime
from everyshape.zoo.catalog import zoo_entries

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These change the environment that the tests run in. `.ci/run` calls make.
NOT_RUN = re.compile(r"(pip|make) ")
# What is added to a command that would take many minutes.
NARROWED = {
    r"everyshape run --matrix|\.github/scripts/run-part": "unfold",
    r"everyshape run op ": "--shard 1/200",
    r"everyshape run zoo ": "--shard 1/100",
    r"python -m atlas.derive.unreported": "reduction/any_of_floats",
    r"pytest conformance/ .*--matrix": "--torch 1.12.1",
    r"python benchmarks/": "--help",
}
FIND_SOMETHING = re.compile(r"everyshape (check |diff (?!reports))")
DEPLOYMENT = "/srv/app/.venv"


def blocks(page, *languages):
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [t.content for t in tokens if t.type in ("fence", "code_block") and t.info in languages]


def commands(page):
    lines = "".join(blocks(page, "", "sh")).splitlines()
    return [re.sub(r"\s+# .*", "", line) for line in lines if line and not NOT_RUN.match(line)]


def sessions(page):
    """Each command after a prompt, with the lines that it is shown to print."""
    shown = [part.splitlines() for part in re.split(r"(?m)^\$ ", "".join(blocks(page, "console")))[1:]]
    return [(command, printed) for command, *printed in shown]


@pytest.fixture
def copy(tmp_path):
    """The checkout, and the files that the manual takes a reader to have."""
    top = tmp_path / "checkout"
    shutil.copytree(ROOT, top, ignore=shutil.ignore_patterns(".venv", ".git", ".tox", ".*_cache"))
    for name in ("export.py", "model.py"):
        shutil.copy(top / "examples" / name, top)
    (top / "error.log").write_text("RuntimeError: ONNX export of convolution for kernel of unknown shape\n")
    for name in ("mine", "tonight"):
        shutil.copytree(top / "reports/results/torch-1.8.0", top / "runs" / name / "results/torch-1.8.0")
    (top / "own/cases/sizes").mkdir(parents=True)
    shutil.copy(top / "cases/sizes/len_of_tensor.py", top / "own/cases/sizes")
    (top / "own/pytest.ini").touch()
    (top / "own/test_own.py").write_text(blocks(ROOT / "docs/check.md", "python")[-1])
    return top


def run(command, top):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(top / "src")}
    if "stacks --" in command:
        environment["EVERYSHAPE_STACKS"] = str(top / "stacks")
    folder = top / "own" if "-p everyshape.pytest_plugin" in command else top
    done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode in (0, 1), f"{command}\n{done.stdout}{done.stderr}"
    return done


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(sessions, PAGES)], ids=lambda page: page.name)
def test_a_command_prints_what_the_page_shows(page, copy):
    for command, shown in sessions(page):
        with contextlib.ExitStack() as stacks:
            # A reader has the script's package installed, and here its stack has.
            for entry in zoo_entries(re.findall(r"zoo/\S+\.py", command)):
                stacks.enter_context(ensure_built(entry.stack))
                command += f" --python {entry.stack.interpreter}"
            printed = run(command, copy).stdout.splitlines()
        left = iter(printed)
        assert [line for line in shown if line not in left] == [], "\n".join([command, *printed])


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(commands, PAGES)], ids=lambda page: page.name)
def test_a_command_ends_as_it_should(page, copy):
    for command in commands(page):
        if DEPLOYMENT in command:
            with ensure_built(stack := find_runtime("ort-cpu@1.16").stack):
                command = command.replace(DEPLOYMENT, str(stack.interpreter))
        added = [words for pattern, words in NARROWED.items() if re.match(pattern, command)]
        done = run(" ".join([command, *added]), copy)
        assert done.returncode == bool(FIND_SOMETHING.match(command)), (
            f"{command}\n{done.stdout}{done.stderr}"
        )
        assert "Traceback" not in done.stderr
        if added == ["--help"]:
            assert [flag for flag in re.findall(r"--[\w-]+", command) if flag not in done.stdout] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    def anchors(file):
        headings = re.findall(r"(?m)^#+ (.*)", file.read_text(encoding="utf-8"))
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8"))
    files = [(page.parent / name if name else page, anchor) for name, anchor in links]
    assert [(f, a) for f, a in files if not f.exists() or (a and a not in anchors(f))] == []
