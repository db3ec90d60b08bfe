"""Runs in separate containers may write to one record, and know nothing of each other's process ids."""

import contextlib
import subprocess
import sys

import pytest
from harness.support import make_result

from everyshape.results import record
from everyshape.spec.errors import InputError

CONTAINER = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
STALL_WHILE_WRITING = """
import os, pathlib, sys
from everyshape.results.record import update_record

def stall(result):
    print("writing", flush=True)
    sys.stdin.read()
    os._exit(1)

update_record(pathlib.Path(sys.argv[1]), [], obsolete=stall)
"""


def has_containers():
    with contextlib.suppress(OSError):
        return subprocess.run([*CONTAINER, "true"], capture_output=True).returncode == 0
    return False


@pytest.mark.parametrize("place", [[], CONTAINER], ids=["here", "in a container"])
def test_a_writer_holds_the_record_for_as_long_as_it_lives(place, tmp_path, monkeypatch):
    if place and not has_containers():
        pytest.skip("needs process namespaces")
    record.update_record(tmp_path, [make_result("family/first")])
    monkeypatch.setattr(record, "_LOCK_SECONDS", 0)
    command = [*place, sys.executable, "-c", STALL_WHILE_WRITING, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        assert writer.stdout.readline() == "writing\n"
        with pytest.raises(InputError, match="another run holds"):
            record.update_record(tmp_path, [make_result("family/early")])
    record.update_record(tmp_path, [make_result("family/late")])
    assert record.Record(tmp_path).cases() == {"family/first", "family/late"}


def test_the_lock_leaves_nothing_to_commit(tmp_path):
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    record.update_record(tmp_path / "record", [make_result()])
    new = subprocess.check_output(
        ["git", "ls-files", "--others", "--exclude-standard"], cwd=tmp_path, text=True
    )
    assert new.split() == ["record/results/torch-2.13.0/torchscript-17-ort-cpu.json"]
