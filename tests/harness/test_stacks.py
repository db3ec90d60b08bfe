"""Building stacks with the real uv, from a tiny wheel that needs no network."""

import dataclasses
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness.support import Command, wait_until

from everyshape.protocol.errors import Unavailable
from everyshape.spec.errors import InputError
from everyshape.stacks.build import ensure_built, is_built, remove
from everyshape.stacks.catalog import Stack, find_stack
from everyshape.stacks.interpreters import Interpreters


@pytest.fixture
def stack(tmp_path, monkeypatch):
    monkeypatch.setenv("EVERYSHAPE_STACKS", str(tmp_path / "stacks"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    wheel = tmp_path / "tiny-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny/__init__.py", "")
        archive.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.0.dist-info/RECORD", "")
    return Stack("tiny", "{}.{}".format(*sys.version_info), [str(wheel)], gigabytes=0.01)


def test_runs_at_once_build_a_stack_once_and_keep_it_from_removal(stack):
    announced = []
    with ThreadPoolExecutor(3) as pool:
        holds = list(pool.map(lambda _: ensure_built(stack, announced.append), range(3)))
    assert len(announced) == 1
    for hold in holds:
        with pytest.raises(InputError, match="another run is using stack tiny"):
            remove(stack)
        hold.close()
    remove(stack)
    assert not stack.folder.exists()


def test_a_run_sees_only_the_packages_of_a_stack_and_can_remove_it_when_done(stack, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pytest.__path__[0].rpartition("/")[0]))
    interpreters = Interpreters()
    assert interpreters.of_stack(stack).packages == {"tiny": "1.0"}
    interpreters.remove(stack)
    assert not stack.folder.exists()


@pytest.mark.parametrize("lost", ["everyshape-built", "bin/python", "lib/*/site-packages/tiny"])
def test_a_damaged_stack_is_built_again(stack, lost):
    ensure_built(stack).close()
    (path,) = stack.folder.glob(lost)
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert not is_built(stack)
    ensure_built(stack).close()
    assert path.exists()


def test_a_build_that_is_killed_leaves_no_process_and_is_done_again(stack, tmp_path):
    started = tmp_path / "started"
    stall_once = (
        f"import os, time; os.path.exists({str(started)!r}) or (os.mkdir({str(started)!r}), time.sleep(9999))"
    )
    stack = dataclasses.replace(stack, then=["-c", stall_once])
    build = f"from everyshape.stacks.build import Stack, ensure_built; ensure_built({stack!r})"
    command = Command("-c", build, cwd=tmp_path)
    wait_until(lambda: started.exists() or command.process.poll() is not None)
    command.process.kill()
    assert command.finish().code == -signal.SIGKILL
    assert stack.interpreter.exists()
    assert not is_built(stack)
    ensure_built(stack).close()
    assert is_built(stack)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"then": ["-c", "exit('no compiler')"]}, "no compiler"), ({"gigabytes": 1e9}, "GB is free")],
)
def test_a_stack_that_cannot_be_built_says_why_and_leaves_nothing(stack, change, cause):
    stack = dataclasses.replace(stack, **change)
    with pytest.raises(Unavailable, match=cause):
        ensure_built(stack)
    assert not stack.folder.exists()


def test_a_stack_comes_from_the_mirror_that_pip_is_set_to(stack, tmp_path, monkeypatch):
    (page := tmp_path / "mirror/tiny").mkdir(parents=True)
    wheel = Path(shutil.copy(stack.packages[0], page))
    (page / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {page.parent.as_uri()}\n")
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert Interpreters().of_stack(dataclasses.replace(stack, packages=["tiny"])).packages == {"tiny": "1.0"}


def stack_flags(library):
    headers = subprocess.check_output(["readelf", "--program-headers", "--wide", library], text=True)
    return next(line.split()[6] for line in headers.splitlines() if "GNU_STACK" in line)


@pytest.fixture
def old_library(tmp_path):
    """A library that asks for an executable stack, which glibc 2.41 and later refuse."""
    if sys.platform != "linux" or not (shutil.which("cc") and shutil.which("readelf")):
        pytest.skip("needs Linux, a C compiler and readelf")
    library = tmp_path / "libold.so.1"
    command = ["cc", "-shared", "-fPIC", "-Wl,-z,execstack", "-o", library, "-x", "c", "-"]
    subprocess.run(command, input=b"int answer(void) { return 42; }", check=True)
    assert stack_flags(library) == "RWE"
    return library


def test_no_library_asks_for_an_executable_stack_when_a_build_first_runs_one(stack, old_library):
    with zipfile.ZipFile(stack.packages[0], "a") as wheel:
        wheel.write(old_library, "tiny/libold.so.1")
        wheel.writestr("tiny/script.so", "INPUT(libold.so.1)")
        wheel.writestr("tiny/cut.so", old_library.read_bytes()[:70])
    load = """if True:
        import ctypes, tiny
        assert ctypes.CDLL(tiny.__path__[0] + "/libold.so.1").answer() == 42
        assert " rw-p " in next(line for line in open("/proc/self/maps") if "[stack]" in line)
    """
    stack = dataclasses.replace(stack, then=["-c", load])
    with ensure_built(stack):
        assert [stack_flags(library) for library in stack.folder.glob("lib/**/libold.so.1")] == ["RW"]


def test_a_stack_that_is_built_already_is_mended_and_a_hard_link_to_it_is_not(stack, old_library):
    ensure_built(stack).close()
    (stack.folder / "everyshape-loadable").unlink()
    (linked := stack.folder / old_library.name).hardlink_to(old_library)
    ensure_built(stack).close()
    assert (stack_flags(linked), stack_flags(old_library)) == ("RW", "RWE")
    assert linked.stat().st_mode == old_library.stat().st_mode


def test_a_python_that_is_not_there_is_named(stack):
    with pytest.raises(Unavailable, match=r"install Python 3\.7"):
        ensure_built(dataclasses.replace(stack, python="3.7.99"))


@pytest.mark.parametrize("spelling", ["2.13", "2.13.0", "torch-2.13.0", "torch==2.13.0+cpu"])
def test_a_torch_version_can_be_spelt_in_several_ways(spelling):
    assert find_stack(spelling).name == "torch-2.13.0"


def test_a_version_is_not_taken_for_one_that_starts_like_it():
    with pytest.raises(InputError, match="no pinned stack for torch"):
        find_stack("2.1")
