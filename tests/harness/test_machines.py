"""Machines unlike this one, as stand-ins: one without Unix's calls, one with a GPU, and broken installations."""

import json
import shutil
import signal
from pathlib import Path

import pytest
from harness.support import ROOT, Command, counted_cases, exports_in, wait_until

from everyshape.results.record import Record

MACHINES = Path(__file__).with_name("machines")
CHUNK = [f"{ROOT}/examples/model.py:Chunk", "--input", "x=float32[batch,t,8]", "--dim", "batch=1..2,t=1..12"]
CASE = "floor_shape/ceil_by_negation"
QUICK = ["--shapes", 40, "--no-diagnose"]


def everyshape(*words, cwd, **environment):
    """The command, and the results that it wrote."""
    output = ["--json", "out.json"] if words[0] in ("check", "run") else []
    command = Command("-m", "everyshape", *words, *output, cwd=cwd, **environment).finish()
    written = cwd / "out.json"
    return command, json.loads(written.read_text())["results"] if output and written.exists() else []


def on_machine(tmp_path, code):
    """The environment of a machine on which every Python first runs this code."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(tmp_path / "site")}


@pytest.mark.slow
class TestWithoutUnix:
    environment = (("PYTHONPATH", str(MACHINES / "without_unix")),)

    def test_check_finds_and_diagnoses_a_fault(self, tmp_path):
        command, (found,) = everyshape(
            "check", *CHUNK, "--exporter", "torchscript", cwd=tmp_path, **dict(self.environment)
        )
        assert command.code == 1, command.output
        assert (found["condition"], found["blame"]["node"], found["blame"]["line"]) == (
            "t % 4 != 0",
            "Div",
            12,
        )

    def test_run_report_and_explain(self, tmp_path):
        def run(*words):
            command, _ = everyshape(*words, cwd=tmp_path, **dict(self.environment))
            assert command.code == 0, command.output
            return command.output

        # The second case crashes onnxruntime, and the old torch is a stack, which must be locked.
        flags = [
            "--exporter",
            "torchscript",
            "--torch",
            "1.12",
            "--shapes",
            6,
            "--no-diagnose",
            "--no-cache",
        ]
        assert "crashed with SIGFPE" in run("run", CASE, "empty_tensors/einsum", *flags, "--out", "record")
        assert {result.status for result in Record(tmp_path / "record").results()} == {
            "pass",
            "mismatch",
            "fail",
        }
        assert "index.html" in run("report", "record", "--html", "site")
        assert "Workaround NonNegativeDividend" in run("explain", CASE, "--record", "record")

    def test_workers_end_with_a_host_that_is_killed(self, tmp_path):
        counted_cases(tmp_path / "own", 4)
        words = ["-m", "everyshape", "run", "own", "--exporter", "torchscript"]
        command = Command(*words, cwd=tmp_path, **dict(self.environment))
        wait_until(lambda: exports_in(tmp_path / "own") or command.process.poll() is not None)
        assert len(command.processes()) > 2
        command.process.kill()
        assert command.finish().code == -signal.SIGKILL


@pytest.mark.slow
@pytest.mark.parametrize("on_import", ["", "1"], ids=["started by dynamo", "started on import"])
def test_dynamo_exports_on_a_machine_with_a_gpu(tmp_path, on_import):
    gpu = {"PYTHONPATH": str(MACHINES / "with_gpu"), "CUDA_STARTS": str(tmp_path / "starts")}
    words = ["check", *CHUNK, "--exporter", "dynamo", "--verbose", *QUICK]
    command, (found,) = everyshape(*words, cwd=tmp_path, CUDA_STARTS_ON_IMPORT=on_import, **gpu)
    assert (found["status"], found["counterexample"]) == ("mismatch", {"batch": 1, "t": 1}), command.output
    assert (tmp_path / "starts").read_text()
    assert ("not forking" in command.output) == bool(on_import)


WITHOUT_TORCHSCRIPT = """
import functools, sys
if sys.orig_argv[1:2] != ["-m"] and sys.orig_argv[1:2] != ["-c"]:
    import torch
    export = torch.onnx.export

    @functools.wraps(export)
    def only_dynamo(*arguments, dynamo=True, **options):
        if not dynamo:
            raise NotImplementedError("this exporter was removed")
        return export(*arguments, dynamo=True, **options)

    torch.onnx.export = only_dynamo
"""


@pytest.mark.slow
def test_a_torch_without_the_torchscript_exporter_still_checks_dynamo(tmp_path):
    machine = on_machine(tmp_path, WITHOUT_TORCHSCRIPT)
    words = ["check", *CHUNK, "--exporter", "torchscript,dynamo", "--jobs", 1, *QUICK]
    command, (torchscript, dynamo) = everyshape(*words, cwd=tmp_path, **machine)
    assert (torchscript["status"], dynamo["status"], command.code) == ("skip", "mismatch", 3)
    assert "cannot export even one linear layer" in torchscript["message"]


@pytest.mark.parametrize(
    ("line", "code"), [("import no_such_module", 70), ("from onnxruntime import no_such_name", 70), ("(", 70)]
)
def test_an_import_error_in_our_own_code_is_a_bug_and_no_skip(tmp_path, line, code):
    package = shutil.copytree(ROOT / "src" / "everyshape", tmp_path / "copy" / "src" / "everyshape")
    with (package / "worker" / "runtimes" / "ort.py").open("a") as file:
        print(line, file=file)
    command, results = everyshape("check", *CHUNK, *QUICK, cwd=tmp_path, PYTHONPATH=str(package.parent))
    assert (command.code, results) == (code, [])
    assert "this is a bug in everyshape" in command.output


@pytest.mark.parametrize("library", ["onnxruntime", "torch"])
def test_a_library_that_does_not_load_is_a_skip(tmp_path, library):
    (tmp_path / f"{library}.py").write_text(
        "raise ImportError('libgomp.so.1: cannot open shared object file')"
    )
    command, results = everyshape("check", *CHUNK, *QUICK, cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert (command.code, {result["status"] for result in results}) == (3, {"skip"})
    assert "libgomp" in command.output


def test_a_latest_torch_that_cannot_be_had_gives_exit_code_3(tmp_path):
    nowhere = {"EVERYSHAPE_STACKS": str(tmp_path / "stacks"), "UV_OFFLINE": "1", "PIP_FIND_LINKS": ""}
    command, results = everyshape("run", CASE, "--torch", "latest", *QUICK, cwd=tmp_path, **nowhere)
    assert (command.code, {result["status"] for result in results}) == (3, {"skip"})


@pytest.mark.parametrize(("given", "seen"), [(None, "1"), ("0", "0")])
def test_workers_turn_telemetry_off_unless_told_otherwise(tmp_path, monkeypatch, given, seen):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    (tmp_path / "onnxruntime.py").write_text(
        "import os\nraise OSError('telemetry ' + os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    environment = {"PYTHONPATH": str(tmp_path), **({"ORT_DISABLE_TELEMETRY": given} if given else {})}
    assert f"telemetry {seen}" in everyshape("check", *CHUNK, *QUICK, cwd=tmp_path, **environment)[0].output
