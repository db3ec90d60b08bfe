"""Faults in our own machinery: no recorded result is lost or wrong, no process is left, the next run completes."""

import errno
import itertools
import os
import random
import signal
import time

import pytest
from harness.support import counted_cases, exports_in, make_result, run_cases, start_run, wait_until

from everyshape.processes.worker import Worker
from everyshape.results.record import Record, update_record
from everyshape.spec.errors import InputError

pytestmark = pytest.mark.usefixtures("empty_cache")
TRUTH = {"original": ("mismatch", {"t": 5}), "RoundUp": ("pass", None)}
EARLIER = make_result("earlier/run")


def recorded_cells(record):
    """How many cells of the counted cases a record has, once it is seen to be whole and true."""
    results = dict(Record(record))
    assert results.pop(EARLIER.key) == EARLIER
    for result in results.values():
        assert (result.status, result.counterexample) == TRUTH[result.variant]
    return len(results)


@pytest.fixture
def record(tmp_path):
    update_record(tmp_path / "record", [EARLIER])
    return tmp_path / "record"


@pytest.fixture
def folder(tmp_path):
    counted_cases(tmp_path / "own", 1)
    return tmp_path / "own"


@pytest.mark.slow
def test_a_run_that_is_interrupted_or_killed_loses_no_result(tmp_path, record):
    rng, cases, scratch = random.Random(0), tmp_path / "own", tmp_path / "scratch"
    counted_cases(cases, 12)
    scratch.mkdir()

    def run(ending=None):
        wanted = len(exports_in(cases)) + rng.randint(3, 6)
        command = start_run(cases, "--out", record, cwd=tmp_path, TMPDIR=str(scratch))
        if ending:
            wait_until(lambda: len(exports_in(cases)) >= wanted or command.process.poll() is not None)
            time.sleep(rng.uniform(0, 0.1))
            assert len(command.processes()) > 3
            os.killpg(command.process.pid, ending)
        return command.finish()

    interrupted = run(signal.SIGINT)
    assert (interrupted.code, interrupted.output) == (
        130,
        "everyshape: interrupted\n",
    )
    assert 2 <= recorded_cells(record) < 24
    assert not [*tmp_path.rglob("*.tmp"), *scratch.glob("everyshape-*")]

    assert run(signal.SIGKILL).code == -signal.SIGKILL
    assert 2 <= recorded_cells(record) < 24

    assert run().code == 0
    assert recorded_cells(record) == 24
    assert not list(scratch.glob("everyshape-*"))


@pytest.mark.slow
def test_two_commands_share_a_cache_and_a_record(tmp_path, record):
    files = counted_cases(tmp_path / "own", 5)
    commands = [start_run(*part, "--out", record, cwd=tmp_path) for part in (files[:4], files[1:])]
    assert [command.finish().code for command in commands] == [0, 0]
    assert recorded_cells(record) == 10


def inject(monkeypatch, moment, fault):
    """Call `fault` with the worker just before the run's call number `moment`. Returns the count of calls."""
    calls, send = itertools.count(), Worker.send

    def faulty(worker, *arguments):
        if next(calls) == moment:
            fault(worker)
        return send(worker, *arguments)

    monkeypatch.setattr(Worker, "send", faulty)
    return calls


def test_a_worker_killed_at_any_moment_changes_no_result(workspace, folder):
    with pytest.MonkeyPatch.context() as patch:
        run_cases(workspace, folder)
        calls = inject(patch, None, None)
        undisturbed = run_cases(workspace, folder)
    for moment in random.Random(0).sample(range(next(calls)), 14):
        with pytest.MonkeyPatch.context() as patch:
            inject(patch, moment, lambda worker: os.kill(worker.pid, signal.SIGKILL))
            assert run_cases(workspace, folder) == undisturbed, f"killed before call {moment}"


def test_a_killed_parent_of_workers_is_replaced(workspace, folder, monkeypatch):
    undisturbed = run_cases(workspace, folder)
    inject(monkeypatch, 2, lambda worker: os.kill(os.getpgid(worker.pid), signal.SIGKILL))
    assert run_cases(workspace, folder) == undisturbed


@pytest.fixture
def full_disk(monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return lambda: monkeypatch.setattr(os, "fsync", refuse)


def test_a_full_disk_leaves_the_record_as_it_was(record, full_disk):
    before = sorted(record.rglob("*"))
    full_disk()
    with pytest.raises(InputError, match=r"torchscript-17-ort-cpu\.json: No space left"):
        update_record(record, [make_result("later/run")])
    assert sorted(record.rglob("*")) == before
    assert recorded_cells(record) == 0


def test_a_full_disk_costs_the_cache_and_not_the_results(workspace, full_disk, empty_cache):
    full_disk()
    assert [result.status for result in run_cases(workspace, "floor_shape/ceil_by_negation", cache=True)] == [
        "mismatch",
        "pass",
    ]
    assert not list(empty_cache.glob("results/*/*"))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_full_disk_is_no_verdict_on_the_exporter(workspace, folder):
    new_folder = workspace.new_folder

    def on_a_full_disk():
        made = new_folder()
        (made / "model.onnx").symlink_to("/dev/full")
        return made

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workspace, "new_folder", on_a_full_disk)
        results = run_cases(workspace, folder, cache=True)
    assert {result.status for result in results} == {"skip"}
    assert "is full" in results[0].message
    assert [result.status for result in run_cases(workspace, folder, cache=True)] == ["mismatch", "pass"]
