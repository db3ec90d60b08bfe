"""What the project declares in two places must agree, and what it promises must stay."""

import os
import shutil
import subprocess
import sys

import pytest
import uv
from harness.support import ROOT

import everyshape
from everyshape.stacks.catalog import DEFAULT_TORCH, RUNTIMES, STACKS, TORCH_STACKS, tomllib


def test_the_pinned_group_is_the_default_stacks():
    pinned = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["pinned"]
    # torch brings its own choice of sympy.
    runtime = [pin for pin in STACKS["onnxruntime"].packages if not pin.startswith("sympy")]
    assert set(pinned) == {*TORCH_STACKS[DEFAULT_TORCH].packages, *runtime}


def test_every_runtime_has_its_file_and_the_manual_names_every_runtime_and_stack():
    manual = (ROOT / "docs" / "runtimes.md").read_text()
    for runtime in RUNTIMES.values():
        assert (ROOT / "src" / "everyshape" / "worker" / "runtimes" / f"{runtime.module}.py").is_file()
    assert [name for name in [*RUNTIMES, *STACKS] if f"`{name}`" not in manual] == []


def test_the_manual_names_every_field_of_a_result():
    manual = (ROOT / "docs" / "results.md").read_text()
    assert [name for name in everyshape.Result.__dataclass_fields__ if f"`{name}`" not in manual] == []


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_in_an_empty_environment_runs_cases_and_checks_and_repairs(source, tmp_path):
    def run(*command, code=0):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    tool, package = uv.find_uv_bin(), f"everyshape @ git+{ROOT.as_uri()}"
    if source == "wheel":
        run(tool, "build", "--wheel", "--out-dir", "dist", ROOT)
        (package,) = tmp_path.glob("dist/*.whl")
    run(tool, "venv", "--python", sys.executable, "empty")
    run(tool, "pip", "install", "--python", "empty", package)
    assert "\ntorch==" not in run(tool, "pip", "freeze", "--python", "empty")
    command = tmp_path / "empty" / "bin" / "everyshape"
    output = run(command, "run", "unfold")
    assert "unfold/one_hot_kernel" in output
    assert "as recorded" in output
    assert "no record" not in output
    for name in ("export.py", "model.py"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    assert "whenever     t % 4 != 0" in run(command, "check", "export.py", code=1)
    assert "REPAIRED  wrote fixed.onnx" in run(command, "fix", "export.py", "--out", "fixed.onnx")
