"""The CUDA path, with stand-ins for the driver and the provider that inject their faults."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from harness.support import OWN_CASES, cells_of

from everyshape.engine.workspace import Workspace
from everyshape.options import Options
from everyshape.protocol.errors import Unavailable
from everyshape.results.result import Result
from everyshape.scheduler.cache import CacheEntry
from everyshape.scheduler.runner import Runner
from everyshape.stacks.catalog import RUNTIMES
from everyshape.stacks.interpreters import Interpreters

PROVIDER = Path(__file__).with_name("machines") / "with_cuda_provider"
CASE = OWN_CASES / "planted" / "forty_sizes.py"
H100 = "NVIDIA H100, 580.65.06, 9.0"


def install_driver(folder, gpu):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '{gpu}'\n")
    (folder / "nvidia-smi").chmod(0o755)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    (folder / "onnxruntime_gpu-1.32.0.dist-info").mkdir()
    (folder / "trouble").touch()
    install_driver(folder, H100)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join([str(PROVIDER), str(folder)]), prepend=os.pathsep)
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        patch.setenv("CUDA_TROUBLE", str(folder / "trouble"))
        with Workspace(Options(shapes=60, diagnose_time=5)) as workspace:
            yield folder, workspace


@pytest.fixture
def run_with(machine, tmp_path):
    folder, workspace = machine

    def run(trouble, case=CASE):
        (folder / "trouble").write_text(trouble)
        workspace._unusable.clear()
        return Runner(workspace, reproducers=tmp_path).run(cells_of(workspace, case, runtime=["ort-cuda"]))[0]

    return run


@pytest.mark.slow
def test_an_error_that_spoils_the_process_counts_for_its_own_shape_alone(run_with, machine):
    found = run_with("illegal at 17")
    assert (found.verdict, found.counterexample, found.condition) == ("fail at run", {"n": 17}, "n == 17")
    assert (found.shapes["failed"], found.shapes["run"]) == (1, 40)
    assert "illegal memory access" in found.message
    assert f"hostname={socket.gethostname()}" not in found.message
    assert found.versions["gpu"] == "NVIDIA H100, driver 580.65.06"
    assert "'cudnn_conv_algo_search': 'HEURISTIC'" in (machine[0] / "options").read_text()

    script = [sys.executable, f"{found.reproducer}/reproduce.py"]
    assert "illegal memory access" in subprocess.run(script, capture_output=True, text=True).stderr
    (machine[0] / "trouble").write_text("no device")
    elsewhere = subprocess.run(script, capture_output=True, text=True)
    assert (elsewhere.returncode, "The fault is gone" in elsewhere.stdout) == (1, False)
    assert "fell back to the CPU" in elsewhere.stderr


def test_tf32_is_checked_too_and_at_its_own_precision(run_with):
    near = run_with("TF32 is off by 0.001")
    assert (near.status, near.precision["kind"]) == ("pass", "TF32")
    far = run_with("TF32 is off by 0.03")
    assert (far.status, far.message[:12], far.blame["layer"]) == ("mismatch", "with TF32 on", "runtime")
    assert "'use_tf32': '1'" in Path(far.reproducer, "reproduce.py").read_text()


def test_a_full_gpu_is_the_machines_fault(run_with):
    found = run_with("full at 17")
    assert (found.transient, found.is_firm) == (True, False)
    assert "ran out of memory on its device" in found.message


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [("no cuDNN", "libcudnn.so.9: cannot open shared object file"), ("no device", "fell back to the CPU")],
)
def test_a_provider_that_cannot_work_is_a_skip_even_for_a_graph_that_would_not_show_it(
    run_with, trouble, reason
):
    found = run_with(trouble)
    assert found.status == "skip"
    assert reason in found.message


def test_another_driver_does_not_get_this_ones_cached_result(machine):
    folder, workspace = machine
    (cell,) = cells_of(workspace, "layers/embedding_mean", runtime=["ort-cuda"])
    CacheEntry.of(workspace, cell, []).write(
        Result(cell.problem.name, cell.variant, status="pass", **cell.target.as_fields())
    )
    assert CacheEntry.of(workspace, cell, []).read().cached
    install_driver(folder, H100.replace("580", "590"))
    with Workspace(workspace.options) as updated:
        assert CacheEntry.of(updated, cell, []).read() is None
    install_driver(folder, H100)


def test_the_gpu_goes_to_one_run_at_a_time(machine):
    cuda = RUNTIMES["ort-cuda"]
    with machine[1].turn_on(cuda), Workspace(Options(diagnose=False)) as other, pytest.raises(TimeoutError):
        other._gpu.acquire(blocking=False)


@pytest.mark.parametrize(
    ("gpu", "reason"),
    [
        ("Tesla T4, 535.104.05, 7.5", "driver 535.104.05 is too old"),
        ("Tesla V100, 580.65.06, 7.0", "capability 7.0"),
    ],
)
def test_no_stack_is_built_for_a_gpu_that_could_not_use_it(tmp_path, monkeypatch, gpu, reason):
    install_driver(tmp_path, gpu)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    events = []
    with pytest.raises(Unavailable, match=reason):
        Interpreters(events.append).hosting(RUNTIMES["ort-cuda"])
    assert events == []
