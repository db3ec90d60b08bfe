"""A pytest test for each model under `[tool.everyshape]`, which runs `everyshape check` on it."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from everyshape.spec.errors import InputError
from everyshape.spec.project import read_models

_COULD_NOT_RUN = 3


class ProjectFile(pytest.File):
    """A pyproject.toml, whose tests are its models."""

    def collect(self) -> Iterator[pytest.Item]:
        try:
            names = list(read_models(self.path))
        except InputError as error:
            raise self.CollectError(f"everyshape: {error}") from None
        return (ModelTest.from_parent(self, name=name) for name in names)


class ModelTest(pytest.Item):
    """One model. Its failure is the command's report."""

    def runtest(self) -> None:
        # A process of its own, since the check runs in the project's folder.
        done = subprocess.run(
            [sys.executable, "-m", "everyshape", "check", self.name],
            cwd=self.path.parent,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        self.add_report_section("call", "progress", done.stderr)
        if done.returncode == _COULD_NOT_RUN:
            pytest.skip(done.stdout or done.stderr)
        if done.returncode:
            pytest.fail(done.stdout + done.stderr * (done.returncode != 1), pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, f"everyshape check {self.name}"
