"""everyshape goes into a user's own environment, so it must work with the oldest versions that it admits."""

import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import uv
from harness.support import ROOT
from packaging.requirements import Requirement

from everyshape.stacks.build import ensure_built
from everyshape.stacks.catalog import Stack, tomllib

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def test_every_dependency_has_a_lowest_version():
    assert [each for each in PROJECT["dependencies"] if ">=" not in str(Requirement(each).specifier)] == []


@dataclasses.dataclass
class Environment:
    stack: Stack
    folder: Path

    def run(self, *command, code=0, **variables):
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        # Its own stacks, so that its own uv builds them.
        env = {**inherited, "EVERYSHAPE_STACKS": str(self.folder / "my stacks"), **variables}
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    def python(self, *words, **options):
        return self.run(self.stack.interpreter, *words, **options)

    def everyshape(self, *words, **options):
        return self.python("-m", "everyshape", *words, **options)

    def packages(self):
        return set(self.python("-m", "pip", "freeze", "--all").splitlines())


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    """The oldest Python with each dependency at its lower bound, and then everyshape, as pip installs it."""
    folder = tmp_path_factory.mktemp("oldest")
    pins = [each.replace(">=", "==", 1) for each in PROJECT["dependencies"]]
    stack = Stack("oldest", PROJECT["requires-python"].removeprefix(">="), pins, gigabytes=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVERYSHAPE_STACKS", str(folder))
        with ensure_built(stack):
            environment = Environment(stack, folder)
            environment.before = environment.packages()
            environment.run(uv.find_uv_bin(), "build", "--wheel", "--out-dir", "dist", ROOT)
            environment.python("-m", "pip", "install", *folder.glob("dist/*.whl"))
            for name in ("export.py", "model.py"):
                shutil.copy(ROOT / "examples" / name, folder)
            yield environment
    shutil.rmtree(folder)


@pytest.mark.slow
class TestWithTheLowestVersions:
    def test_installing_changes_nothing_else(self, oldest):
        (added,) = oldest.packages() ^ oldest.before
        assert added.startswith("everyshape")

    def test_a_script_is_checked_and_repaired_and_the_graph_passes(self, oldest):
        torch = ["--python", sys.executable]
        assert "whenever     t % 4 != 0" in oldest.everyshape("check", "export.py", *torch, code=1)
        assert "REPAIRED" in oldest.everyshape("fix", "export.py", *torch, "--out", "fixed.onnx")
        assert "PASS" in oldest.everyshape("check", "fixed.onnx", "--shapes", "40", FORCE_COLOR="1")

    def test_a_sample_is_read(self, oldest):
        safetensors.numpy.save_file({"x": np.ones((2, 5), "float32")}, oldest.folder / "x.safetensors")
        (oldest.folder / "cut.safetensors").write_bytes(b"cut short")
        check = ["check", "torch.nn:Tanh", "--python", sys.executable, "--exporter", "torchscript"]
        assert "PASS" in oldest.everyshape(*check, "--shapes", "20", "--samples", "x.safetensors")
        oldest.everyshape(*check, "--samples", "cut.safetensors", code=2)

    def test_a_record_is_written_and_shown(self, oldest):
        flags = ["--python", sys.executable, "--exporter", "torchscript", "--runtime", "ort-cpu"]
        assert "as recorded" in oldest.everyshape("run", "unfold/one_hot_kernel", *flags, "--out", "record")
        oldest.everyshape("report", "record", "--out", "pages", "--html", "site")
        (page,) = oldest.folder.glob("site/**/*one_hot_kernel.html")
        assert "KernelInInit" in page.read_text(encoding="utf-8")
        assert "KernelInInit" in oldest.everyshape("explain", "unfold/one_hot_kernel")

    def test_a_stack_is_built_without_what_it_excludes(self, oldest):
        oldest.everyshape("stacks", "--build", "openvino")
        (found,) = oldest.folder.glob("my stacks/openvino-*/**/openvino*.dist-info")
        assert found.name.startswith("openvino-")
