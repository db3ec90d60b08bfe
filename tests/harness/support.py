"""What the harness's tests share."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
from hypothesis import HealthCheck, settings

from everyshape.conformance.matrix import registry_cells
from everyshape.options import Options
from everyshape.registry import load_cases
from everyshape.results.result import Result
from everyshape.scheduler.runner import Runner

ROOT = Path(__file__).resolve().parents[2]
OWN_CASES = Path(__file__).with_name("cases")
QUICK = ["--exporter", "torchscript", "--shapes", "40", "--jobs", "1"]
# No step that a test waits for takes this long unless it hangs.
PATIENCE = 600
_TAG = "EVERYSHAPE_TEST_TAG"


def examples(count):
    return settings(
        max_examples=count,
        deadline=None,
        database=None,
        derandomize=True,
        suppress_health_check=list(HealthCheck),
    )


def cells_of(workspace, *names, **choice):
    """The cells of case files, or of registry cases, under torchscript unless `choice` says otherwise."""
    selection = load_cases([str(name) for name in names])
    assert not selection.broken
    return registry_cells(
        selection.subjects, Options(**{"exporter": ["torchscript"], **choice}), workspace.interpreters
    )


def run_cases(workspace, *names, cache=False, **choice):
    return Runner(workspace, cache=cache).run(cells_of(workspace, *names, **choice))


def by_name(results):
    """An original under its file's name, and a workaround under its own."""
    return {r.case.rpartition("/")[2] if r.variant == "original" else r.variant: r for r in results}


def make_result(case="family/name", status="pass", **fields):
    target = {"torch": "2.13.0", "exporter": "torchscript", "opset": 17, "runtime": "ort-cpu"}
    return Result(case, status=status, **{"variant": "original", **target, **fields})


def counted_cases(folder, count):
    """Copies of a case that adds a line to `exports.log` beside it whenever it is exported."""
    folder.mkdir(parents=True)
    shutil.copy(OWN_CASES / "counted" / "_block.py", folder)
    return [shutil.copy(OWN_CASES / "counted" / "blocks.py", folder / f"case{n}.py") for n in range(count)]


def exports_in(folder):
    log = folder / "exports.log"
    return log.read_text().splitlines() if log.exists() else []


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Command:
    """`python ARGUMENTS` in a process group of its own, as a shell starts it. Its descendants inherit a tag."""

    def __init__(self, *arguments, cwd, **environment):
        self._tag = secrets.token_hex(8)
        self.process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env={**_without_pytest(os.environ), _TAG: self._tag, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # A suite that runs in the background ignores Ctrl-C, and its children would too.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def finish(self):
        """Wait for the command, and then for everything that it started."""
        try:
            self.output = self.process.communicate(timeout=PATIENCE)[0]
            self.code = self.process.returncode
            wait_until(lambda: not self.processes())
        finally:
            for process in self.processes():
                process.kill()
        return self

    def processes(self):
        tagged = psutil.process_iter(["environ"])
        return [process for process in tagged if (process.info["environ"] or {}).get(_TAG) == self._tag]


def start_run(*arguments, cwd, **environment):
    return Command("-m", "everyshape", "run", "--no-diagnose", *QUICK, *arguments, cwd=cwd, **environment)


def _without_pytest(environment):
    return {name: value for name, value in environment.items() if not name.startswith("PYTEST_")}
