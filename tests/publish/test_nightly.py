"""tox.ini and the workflow cover the matrix of stacks.toml, and a broken job costs no result."""

import configparser
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from publish.made_up import record, result

from everyshape.conformance.matrix import registry_cells
from everyshape.options import Options
from everyshape.registry import load_cases
from everyshape.results.record import read_results
from everyshape.stacks.catalog import RUNTIMES, STACKS, TORCH_STACKS
from everyshape.stacks.interpreters import Interpreters

ROOT = Path(__file__).parents[2]
JOBS = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text(encoding="utf-8"))["jobs"]
# The disk that GitHub promises, and the part of it that is left for everyshape, its graphs and its cache.
RUNNER_GIGABYTES, OTHER_GIGABYTES = 14, 2


def script(name, *words, cwd):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [ROOT / ".github/scripts" / name, *words]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)


def test_tox_has_an_environment_for_each_torch_and_opset_of_the_matrix():
    choice = Options(torch=list(TORCH_STACKS), matrix=True)
    cells = registry_cells(load_cases(["transpose/dynamic_batch"]).subjects, choice, Interpreters())
    command = [sys.executable, "-m", "tox", "config", "-k", "commands", "--colored", "no"]
    config = configparser.ConfigParser(interpolation=None)
    config.read_string(subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout)
    assert {name: config[name]["commands"] for name in config.sections()} == {
        f"testenv:torch{torch}-opset{opset}": f"pytest conformance/ --matrix --torch={torch} --opset={opset}"
        for torch, _, opset, *_ in (cell.target for cell in cells)
    }


def test_the_workflow_has_a_job_for_each_stack_and_shard():
    strategy = JOBS["matrix"]["strategy"]
    assert strategy["matrix"]["torch"] == list(TORCH_STACKS)
    assert strategy["matrix"]["shard"] == list(range(1, JOBS["matrix"]["env"]["SHARDS"] + 1))
    assert strategy["fail-fast"] is False
    parts = {
        name: step["run"]
        for name, job in JOBS.items()
        for step in job["steps"]
        if "run-part" in step.get("run", "")
    }
    assert sorted(JOBS["publish"]["needs"]) == sorted(parts)
    for runtime in RUNTIMES.values():
        if runtime.stack.torch or runtime.driver:
            assert any(command.endswith(f"--runtime {runtime.name}") for command in parts.values())


def stacks_of(cells):
    """What these cells build on a runner, which has no GPU and nothing installed but everyshape."""
    for cell in cells:
        yield cell.runtime.stack if cell.runtime.stack.torch else TORCH_STACKS[cell.torch]
        yield from (tool.stack for tool in cell.after)
        yield from [] if cell.runtime.driver else [cell.runtime.stack]
        yield STACKS["onnxruntime"]  # It reads the graphs.


@pytest.mark.parametrize(
    "choice",
    [
        *(Options(torch=[torch], matrix=True) for torch in TORCH_STACKS),
        Options(runtime=["ortmodule"], matrix=True),
    ],
    ids=[*TORCH_STACKS, "ortmodule"],
)
def test_the_stacks_of_a_job_fit_on_a_runner(choice):
    # A founding family has every target, and the atlas has some of them.
    cells = registry_cells(load_cases(["transpose/dynamic_batch"]).subjects, choice, Interpreters())
    sizes = {stack.name: stack.gigabytes for stack in stacks_of(cells)}
    assert 0 < sum(sizes.values()) <= RUNNER_GIGABYTES - OTHER_GIGABYTES, sizes


def test_a_run_that_broke_leaves_nothing_to_publish(tmp_path):
    (tmp_path / "broken.py").write_text("case = (")
    assert script("run-part", "pinned-2.13.0-1", "broken.py", cwd=tmp_path).returncode == 2
    assert not (tmp_path / "runs").exists()


@pytest.fixture
def committed(tmp_path):
    results = [result("a/one"), result("a/one", torch="1.8.0"), result("a/one", "skip", runtime="ort-cuda")]
    return record(tmp_path / "reports", *results)


def published(folder):
    return {(r.torch, r.runtime): r.status for r in read_results(folder / "runs/_merged/all")}


def test_a_broken_job_shows_as_not_run_and_erases_nothing(tmp_path, committed):
    record(tmp_path / "runs/pinned-2.13.0-1", result("a/one", "mismatch"))
    record(tmp_path / "runs/latest-1", result("a/one", "fail", "2.99.0"))
    record(tmp_path / "runs/_kept/gpu", result("a/one", runtime="ort-cuda"))
    night = script("publish", "reports", cwd=tmp_path)
    assert night.returncode == 0, night.stderr
    against_record, against_newest = night.stdout.split("\n## ")
    assert "1 regressed, 2 not run" in against_record
    assert "| torch 1.8.0, torchscript@17 on ort-cpu | 1 cell | no result |" in against_record
    assert "torch 2.13.0 to 2.99.0" in against_newest
    assert published(tmp_path) == {
        ("1.8.0", "ort-cpu"): "pass",
        ("2.13.0", "ort-cpu"): "mismatch",
        ("2.13.0", "ort-cuda"): "pass",
        ("2.99.0", "ort-cpu"): "fail",
    }
    assert read_results(tmp_path / "runs/_kept/latest-1") == [result("a/one", "fail", "2.99.0")]


def test_a_night_on_which_every_job_broke_publishes_the_record(tmp_path, committed):
    night = script("publish", "reports", cwd=tmp_path)
    assert night.returncode == 0, night.stderr
    assert "3 not run" in night.stdout
    assert read_results(tmp_path / "runs/_merged/all") == read_results(committed)
    assert (tmp_path / "site/index.html").is_file()
