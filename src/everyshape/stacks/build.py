"""Build and remove stacks with uv, safely under concurrent runs and interruption."""

import contextlib
import functools
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from everyshape.events import BuildingStack, Listener, ignore
from everyshape.protocol.errors import Cancelled, Unavailable
from everyshape.spec.errors import InputError
from everyshape.spec.files import write_atomically
from everyshape.stacks.catalog import Stack
from everyshape.stacks.child import exit_code_of, start_child
from everyshape.stacks.executable_stack import clear_executable_stack
from everyshape.stacks.pip_settings import read_pip_settings, uv_environment, uv_flags

_PACKAGES = "Lib/site-packages/*" if sys.platform == "win32" else "lib/python*/site-packages/*"
# Without the system's locks, a file that one of those left behind would read as held for ever.
LOCK = ".softlock" if issubclass(FileLock, SoftFileLock) else ".lock"
_MARKER = "everyshape-built"
_LOADABLE_MARKER = "everyshape-loadable"
# A nightly run gets a new build, and the runs of one working day share one.
_LATEST_KEEPS_SECONDS = 12 * 3600
# Waits are short, so that Ctrl-C is seen at once.
_LOCK_POLL_SECONDS = 0.2
# uv and npm print the cause of a failure last.
_LOG_TAIL_CHARACTERS = 500


def is_built(stack: Stack) -> bool:
    """Whether the build ran to its end, and every package that it installed is still there."""
    marker = stack.folder / _MARKER
    try:
        if stack.torch == "latest" and time.time() - marker.stat().st_mtime > _LATEST_KEEPS_SECONDS:
            return False
        installed = marker.read_text(encoding="utf-8").splitlines()
    except (OSError, ValueError):
        return False
    return bool(installed) and stack.interpreter.exists() and set(installed) <= set(_contents(stack))


def ensure_built(
    stack: Stack, listener: Listener = ignore, stopping: threading.Event | None = None
) -> contextlib.ExitStack:
    """Build the stack unless it is whole. It cannot be removed until what this returns is closed."""
    stopping = stopping or threading.Event()
    if stack.npm:
        _node_program("node", stack)
    try:
        _users(stack).mkdir(parents=True, exist_ok=True)
        with acquire(FileLock(f"{stack.folder}{LOCK}"), stopping), contextlib.ExitStack() as in_use:
            if not is_built(stack):
                try:
                    _build(stack, listener, stopping)
                except BaseException:
                    _delete(stack)
                    raise
            _make_loadable(stack)
            claim = _users(stack) / f"{secrets.token_hex(8)}{LOCK}"
            in_use.callback(claim.unlink, missing_ok=True)
            in_use.enter_context(FileLock(claim, thread_local=False))
            return in_use.pop_all()
    except OSError as error:
        raise Unavailable(
            f"stack {stack.name} cannot be kept in {stack.folder.parent} ({error.strerror}): "
            "point EVERYSHAPE_STACKS at another folder"
        ) from None


def remove(stack: Stack) -> None:
    if not stack.folder.exists():
        return
    with FileLock(f"{stack.folder}{LOCK}"):
        for claim in _users(stack).glob(f"*{LOCK}"):
            try:
                FileLock(claim).acquire(blocking=False).lock.release()
            except Timeout:
                raise InputError(
                    f"another run is using stack {stack.name}: remove it when that ends"
                ) from None
        _delete(stack)
        shutil.rmtree(_users(stack), ignore_errors=True)


def size_on_disk(stack: Stack) -> int:
    files = [Path(folder, name).lstat() for folder, _, names in os.walk(stack.folder) for name in names]
    return sum({file.st_ino: file.st_size for file in files}.values())


def _users(stack: Stack) -> Path:
    """The folder in which each run that uses the stack holds a lock of its own."""
    return Path(f"{stack.folder}.users")


def acquire(lock: BaseFileLock, stopping: threading.Event) -> contextlib.AbstractContextManager[object]:
    """The lock, once it is free. Another run may hold it for minutes, and Ctrl-C must not wait."""
    while not stopping.is_set():
        with contextlib.suppress(Timeout):
            return lock.acquire(timeout=_LOCK_POLL_SECONDS)
    raise Cancelled


def _contents(stack: Stack) -> list[str]:
    paths = [*stack.folder.glob(_PACKAGES), *stack.folder.glob("node_modules/*")]
    return sorted(path.name for path in paths if path.is_dir())


def _delete(stack: Stack) -> None:
    (stack.folder / _MARKER).unlink(missing_ok=True)
    shutil.rmtree(stack.folder, ignore_errors=True)


def _build(stack: Stack, listener: Listener, stopping: threading.Event) -> None:
    _delete(stack)
    free = shutil.disk_usage(stack.folder.parent).free / 1e9
    if free < stack.gigabytes:
        raise Unavailable(
            f"stack {stack.name} needs up to {stack.gigabytes} GB and {free:.1f} GB is free: "
            "remove others with `everyshape stacks --remove`, or point EVERYSHAPE_STACKS at a larger disk"
        )
    npm = _node_program("npm", stack) if stack.npm else ""
    listener(BuildingStack(stack.name, stack.gigabytes))
    settings = read_pip_settings()
    run = functools.partial(_run, stack, stopping, uv_environment(settings))
    try:
        run(
            [
                _uv(),
                "venv",
                "--no-cache",
                "--no-project",
                "--python",
                _python(stack.python),
                str(stack.folder),
            ]
        )
    except Unavailable as reason:
        raise Unavailable(
            f"install Python {stack.python} where uv finds it, as `uv python install {stack.python}` or pyenv does: "
            f"{reason}"
        ) from None
    # The downloads live and die with the build, so that removing a stack frees all of its bytes.
    scratch = stack.folder / "scratch"
    install = [_uv(), "--no-progress", "--cache-dir", str(scratch), "pip", "install", *uv_flags(settings)]
    install += ["--python", str(stack.interpreter), "--compile-bytecode"]
    if stack.exclude:
        overrides = scratch / "overrides.txt"
        write_atomically(overrides, "".join(f"{name}; sys_platform == 'never'\n" for name in stack.exclude))
        # uv splits this argument at spaces, which the folders above may have.
        install += ["--override", str(overrides.relative_to(stack.folder.parent))]
    run([*install, *stack.packages])
    if stack.npm:
        quietly = ["--no-audit", "--no-fund", "--no-update-notifier", "--no-package-lock", "--ignore-scripts"]
        run([npm, "install", "--prefix", str(stack.folder), "--cache", str(scratch), *quietly, *stack.npm])
    shutil.rmtree(scratch, ignore_errors=True)
    _make_loadable(stack)
    if stack.then:
        run([str(stack.interpreter), *stack.then])
    installed = [name for name in _contents(stack) if name != "__pycache__"]
    write_atomically(stack.folder / _MARKER, "\n".join(installed) + "\n")


def _make_loadable(stack: Stack) -> None:
    """Clear executable stacks on any glibc, since a container with a newer one may share the folder."""
    if not (marker := stack.folder / _LOADABLE_MARKER).exists():
        clear_executable_stack(stack.folder)
        marker.touch()


def _node_program(name: str, stack: Stack) -> str:
    if (path := shutil.which(name)) is None:
        raise Unavailable(f"{stack.name} needs {name} on the PATH: install Node.js 20 or later, with npm")
    return path


def _uv() -> str:
    import uv

    try:
        return str(uv.find_uv_bin())
    except FileNotFoundError:
        return shutil.which("uv") or "uv"


def _python(version: str) -> str:
    """An interpreter of this version. uv finds or fetches one, but misses pyenv's inactive ones."""
    if "{}.{}".format(*sys.version_info) == version:
        return sys.executable
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    return str(max(pyenv.glob(f"versions/{version}.*/bin/python"), default=version))


def _run(
    stack: Stack, stopping: threading.Event, variables: Mapping[str, str], command: Sequence[str]
) -> None:
    env = {name: value for name, value in variables.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    env["PATH"] = f"{stack.interpreter.parent}{os.pathsep}{env.get('PATH', '')}"
    with tempfile.TemporaryFile() as log:
        try:
            # Run outside the user's project, whose uv settings may constrain torch.
            step = start_child(
                command, stdout=log, stderr=subprocess.STDOUT, env=env, cwd=stack.folder.parent
            )
        except OSError as error:
            raise Unavailable(f"stack {stack.name} could not be built: {error}") from None
        if exit_code_of(step, stopping):
            log.seek(0)
            tail = " ".join(log.read().decode(errors="replace").split())[-_LOG_TAIL_CHARACTERS:]
            raise Unavailable(f"stack {stack.name} could not be built: {tail}")
