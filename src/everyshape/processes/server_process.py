"""The start of a fork server. This imports nothing slow, so that one can start before the engine has loaded."""

import contextlib
import os
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping

from everyshape import posix
from everyshape.sources.shipped import PACKAGE
from everyshape.spec.errors import InputError

BOOT = str(PACKAGE / "worker" / "boot.py")
# Every worker that has torch forks from a server that has imported this module, and no exporter of necessity.
TORCH_MODULE = "references.eager"

_early: dict[tuple[str, str], "ServerProcess"] = {}


class ServerProcess:
    """A process that will serve forks on `socket`. Given a `module`, it imports that without waiting to be asked."""

    def __init__(self, python: str, environment: Mapping[str, str], module: str = "") -> None:
        with contextlib.ExitStack() as resources:
            log = resources.enter_context(tempfile.TemporaryFile())
            ours, theirs = socket.socketpair()
            self.socket = resources.enter_context(ours)
            with theirs:
                self.group = posix.ProcessGroup(
                    [python, BOOT, "fork", str(theirs.fileno()), module],
                    pass_fds=[theirs.fileno()],
                    stdout=log,
                    stderr=log,
                    env=for_workers(environment),
                )
            self._resources = resources.pop_all()

    def close(self) -> None:
        self.group.kill()
        self._resources.close()


@contextlib.contextmanager
def importing_torch_early() -> Iterator[None]:
    """A block at whose start a server under this interpreter imports torch, for `take_early` to hand on."""
    if should_fork():
        with contextlib.suppress(OSError, NotImplementedError, ValueError):  # The pool meets it again.
            _early[sys.executable, TORCH_MODULE] = ServerProcess(sys.executable, os.environ, TORCH_MODULE)
    try:
        yield
    finally:
        if unused := take_early(sys.executable, TORCH_MODULE):
            unused.close()


def take_early(python: str, module: str) -> ServerProcess | None:
    return _early.pop((python, module), None)


def should_fork() -> bool:
    """Whether to try forking. Off Linux, the system's own libraries do not survive it."""
    method = os.environ.get("EVERYSHAPE_START_METHOD") or ("fork" if sys.platform == "linux" else "spawn")
    if method not in ("fork", "spawn"):
        raise InputError(f"EVERYSHAPE_START_METHOD must be fork or spawn, not {method!r}")
    return method == "fork" and posix.is_available()


def for_workers(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        "ORT_DISABLE_TELEMETRY": "1",
        # At a photo's size, eager otherwise spends half of its time on page faults.
        "THP_MEM_ALLOC_ENABLE": "1",
        **environment,
        # OpenBLAS would start its threads on import, and a fork of a threaded process may hang.
        "OPENBLAS_NUM_THREADS": "1",
        # Sets of strings order some of the exporters' passes, and the same seed must give the same graph.
        "PYTHONHASHSEED": "0",
        # Asked in the usual way whether there is a GPU, CUDA becomes useless in every later fork.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    }
