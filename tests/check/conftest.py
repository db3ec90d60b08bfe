import contextlib
import io
import json
import re
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from everyshape import cli

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Ran:
    code: int
    out: str
    err: str
    results: list

    @property
    def result(self):
        (only,) = self.results
        return only

    @property
    def replay(self):
        """The words of the first replay command, after `everyshape check`."""
        return shlex.split(re.search(r"replay: (.*)", self.out)[1])[2:]

    def assert_refused(self, *phrases):
        assert (self.code, self.out) == (2, "")
        assert self.err.count("everyshape: error:") == 1
        assert str(ROOT / "src") not in self.err
        for phrase in phrases:
            assert phrase in self.err


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    """`everyshape check WORDS`, or another `verb`, in this process."""

    def run(*words, verb="check"):
        out, err, file = io.StringIO(), io.StringIO(), tmp_path_factory.mktemp("json") / "results.json"
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            code = cli.main([verb, "--json", str(file), "--jobs", "1", *map(str, words)])
        print(out.getvalue(), err.getvalue())
        results = json.loads(file.read_text())["results"] if file.exists() else []
        return Ran(code, out.getvalue(), err.getvalue(), results)

    return run


@pytest.fixture(scope="session")
def quick(command):
    """One cheap exporter and few shapes. `flags` is split as a shell would."""

    def run(model, flags, *more):
        cheap = ["--exporter", "torchscript", "--shapes", "30", "--no-diagnose"]
        return command(model, *cheap, *shlex.split(flags), *more)

    return run


@pytest.fixture(scope="session")
def example(command):
    """Run the command in an example's docstring. Later flags override or add to it."""

    def run(name, *more, replacing=("", ""), verb="check"):
        text = (ROOT / "examples" / name).read_text().replace("\\\n", " ").replace(*replacing)
        model, *words = shlex.split(re.search(r"^everyshape check (.*)", text, re.MULTILINE)[1])
        brief = ["--no-diagnose"] if verb == "check" else []
        return command(ROOT / model, *words, *brief, *more, verb=verb)

    return run


@pytest.fixture
def write(tmp_path):
    """Write a file of code under the test's folder."""

    def write(code, name="model.py", header="import torch\n"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(header + textwrap.dedent(code), encoding="utf-8")
        return path

    return write


@pytest.fixture
def model_with(write):
    """The reference to a module whose forward takes `arguments` and returns `returned`."""

    def make(returned, arguments="x"):
        code = (
            f"class Net(torch.nn.Module):\n    def forward(self, {arguments}):\n        return {returned}\n"
        )
        return f"{write(code)}:Net"

    return make
