"""A pytest test for each model under `[tool.everyshape]`, which runs `everyshape check` on it."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from everyshape.results.private import public_text
from everyshape.spec.errors import InputError
from everyshape.spec.project import read_models

# For these exit codes the report says all. For the others the cause is on standard error.
_TOLD_BY_THE_REPORT = (1, 4)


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
        # pytest puts both texts into its JUnit file.
        report, progress = public_text(done.stdout), public_text(done.stderr)
        self.add_report_section("call", "progress", progress)
        if done.returncode:
            pytest.fail(
                report if done.returncode in _TOLD_BY_THE_REPORT else report + progress, pytrace=False
            )

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, f"everyshape check {self.name}"
