"""Reproducers run where everyshape cannot be imported, and show their fault."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import everyshape
from everyshape.conformance.matrix import registry_cells
from everyshape.diagnose.excerpts import excerpt_of
from everyshape.engine.workspace import Workspace
from everyshape.options import Options
from everyshape.registry import load_cases
from everyshape.results.record import Record
from everyshape.scheduler.runner import Runner
from everyshape.sources.shipped import REPORTS
from everyshape.stacks.catalog import RUNTIMES, STACKS

# Importing a library costs more than a reproducer does, so each script gets a fork of one process that has.
RUN_EACH = Path(__file__).with_name("run_each.py")


def run_each(results, python, preload):
    scripts = [f"{result.reproducer}/reproduce.py" for result in results]
    done = subprocess.run(
        [python, "-I", RUN_EACH, preload, *scripts], capture_output=True, text=True, check=True
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


def words_of(message):
    return {word for word in message.replace(":", " ").split()[1:] if word.isalpha()}


def assert_shows(result, code, output):
    assert code == 1, f"{result.key}\n{output}"
    assert "eager, with" in output, f"{result.key}\n{output}"
    if result.status == "mismatch":
        assert f"{result.runtime}:" in output, f"{result.key}\n{output}"
        assert "FAULT" in output, f"{result.key}\n{output}"
    else:
        missing = {word for word in words_of(result.message) - {"Error"} if word not in output}
        assert not missing, f"{result.key}: {result.message}\n{output}"


@pytest.fixture(scope="module", params=["each kind", pytest.param("all", marks=pytest.mark.slow)])
def founding(request, tmp_path_factory, warmed):
    """The recorded findings of the founding families on the default targets, found again."""
    record = Record(REPORTS)
    # A reproducer does not depend on the rest of the diagnosis, which is given no time.
    with warmed(), Workspace(Options(shapes=2, diagnose_time=1e-6)) as workspace:
        cells = registry_cells(
            load_cases(RUNTIMES["onnx-tf"].default_families).subjects, Options(), workspace.interpreters
        )
        known = [cell for cell in cells if cell.key in record and record[cell.key].is_finding]
        if request.param == "each kind":
            known = list({(cell.target, record[cell.key].verdict): cell for cell in known}.values())
        results = Runner(workspace, record, reproducers=tmp_path_factory.mktemp("reproducers")).run(known)
    assert all(result.is_finding for result in results)
    return results


@pytest.mark.parametrize("runtime", ["ort-cpu", "onnx-tf"])
@pytest.mark.slow
def test_every_reproducer_of_the_founding_cases_shows_its_fault(founding, runtime):
    findings = [result for result in founding if result.runtime == runtime]
    assert len({result.verdict for result in findings}) >= 3
    exported = [result for result in findings if runtime == "onnx-tf" and result.stage != "export"]
    others = [result for result in findings if result not in exported]
    shown = run_each(others, sys.executable, "torch")
    shown += run_each(exported, STACKS["onnx-tf"].interpreter, "onnx_tf.backend") if exported else []
    for result, (code, output) in zip([*others, *exported], shown, strict=True):
        assert_shows(result, code, output)


def test_the_folder_has_the_graph_the_inputs_a_picture_and_a_report(command):
    result, _ = command("run", "floor_shape/ceil_by_negation", "--exporter", "torchscript")
    folder = Path(result.reproducer)
    assert {"model.onnx", "inputs.npz", "region.svg", "report.md"} <= {file.name for file in folder.iterdir()}
    report = (folder / "report.md").read_text()
    for fact in ("t % 4 != 0", "node Div", "class PadToBlocks", *result.versions.values()):
        assert fact in report


MODEL = """
import torch

class Net(torch.nn.Module):
    def forward(self, x, *, scale=1.0):
        return {{"unused": None, "mean": scale * x.sum(0) / {count}}}
"""


def test_a_reproducer_exits_with_0_once_the_model_is_fixed(command, run_reproducer, tmp_path):
    file = tmp_path / "my modèle.py"
    file.write_text(MODEL.format(count="len(x)"))
    flags = [
        "--input",
        "x=float32[n,3]",
        "--dim",
        "n=1..9",
        "--constant",
        "scale=2.0",
        "--exporter",
        "torchscript",
    ]
    (result,) = command("check", f"{file}:Net", *flags)
    before = run_reproducer(result)
    assert_shows(result, before.returncode, before.stdout + before.stderr)

    file.write_text(MODEL.format(count="x.shape[0]"))
    assert run_reproducer(result).returncode == 0


def test_a_live_model_has_a_reproducer_too(run_reproducer, warm):
    class Net(torch.nn.Module):
        def forward(self, x):
            return x * 2 if x.shape[0] > 4 else x

    (result,) = everyshape.check(Net(), {"x": "float32[n]"}, {"n": (1, 9)}, exporter="torchscript").results
    assert (result.condition, result.blame["line"]) == ("n < 5", Net.forward.__code__.co_firstlineno + 1)
    shown = run_reproducer(result)
    assert_shows(result, shown.returncode, shown.stdout + shown.stderr)


@pytest.mark.slow
def test_a_crash_is_shown_with_exit_code_1(command, run_reproducer):
    results = command("run", "empty_tensors/lstm_batch", "--exporter", "torchscript", "--shapes", 12)
    shown = run_reproducer(next(result for result in results if "crashed" in (result.message or "")))
    assert shown.returncode == 1
    assert "the process ended with code -6" in shown.stderr


@pytest.mark.parametrize(
    ("case", "runtime"),
    [
        ("floor_shape/ceil_by_negation", "onnx-reference"),
        ("transpose/traced_batch_loop", "ort-shape-infer"),
        pytest.param("floor_shape/ceil_by_negation", "ortmodule", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_reproducer_runs_the_graph_with_the_runtimes_own_code(command, run_reproducer, case, runtime):
    result = command("run", case, "--exporter", "torchscript", "--runtime", runtime, "--shapes", 30)[0]
    stack = RUNTIMES[runtime].stack
    shown = run_reproducer(result, stack.interpreter if stack.torch else sys.executable)
    assert_shows(result, shown.returncode, shown.stdout + shown.stderr)


@pytest.mark.parametrize("runtime", RUNTIMES.values(), ids=RUNTIMES)
def test_the_excerpt_of_each_runtime_defines_every_name_that_it_uses(runtime):
    code = excerpt_of(f"everyshape.worker.{runtime.service}.Service")
    words = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F", "-"]
    checked = subprocess.run(words, input=code, capture_output=True, text=True)
    assert (checked.returncode, "everyshape" in code) == (0, False), checked.stdout
