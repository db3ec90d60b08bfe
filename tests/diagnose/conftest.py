import subprocess
import sys

import pytest

from everyshape import cli
from everyshape.results.files import read_file

# Runs a script as __main__ where importing everyshape fails, as it would on another machine.
WITHOUT_EVERYSHAPE = (
    "import pathlib, runpy, sys; sys.modules['everyshape'] = None; sys.argv.pop(0); "
    "sys.path.insert(0, str(pathlib.Path(sys.argv[0]).parent)); runpy.run_path(sys.argv[0], run_name='__main__')"
)


@pytest.fixture(scope="session")
def command(tmp_path_factory, warmed):
    """Runs `everyshape` in this process, and gives its results."""

    def run(*words):
        out = tmp_path_factory.mktemp("results") / "results.json"
        with warmed():
            cli.main([*map(str, words), "--json", str(out)])
        return read_file(out)

    return run


@pytest.fixture(scope="session")
def run_reproducer(tmp_path_factory):
    def run(result, python=sys.executable):
        script = f"{result.reproducer}/reproduce.py"
        words = [python, "-c", WITHOUT_EVERYSHAPE, script]
        return subprocess.run(words, capture_output=True, text=True, cwd=tmp_path_factory.mktemp("elsewhere"))

    return run
