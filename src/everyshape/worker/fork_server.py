"""A process that imports a library once, and forks a worker for each export or graph."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import socket
import sys

from everyshape import posix
from everyshape.protocol.channel import Channel
from everyshape.protocol.request import Preload
from everyshape.worker.collector import rare_collections
from everyshape.worker.errors import root_cause
from everyshape.worker.server import answer, import_module, serve


def serve_forks(channel: Channel, module: str) -> None:
    if module:
        # An error ends this server. Its successor is asked for the module in the usual way, and reports it.
        with rare_collections():
            import_module(module)
    server = _ForkServer(channel)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            channel.send(answer(lambda call: getattr(server, call.method)(*call.args), channel.receive()))
    posix.kill_own_group()


class _ForkServer:
    """What the host may ask of a fork server."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    @rare_collections()
    def preload(self, request: Preload) -> str | None:
        """Says why this process cannot be forked, or None where it can."""
        import_module(request.module)
        try:
            for library in request.imports:
                importlib.import_module(library)
            if request.warm_up:
                import_module(request.warm_up).Service.warm_up()
            if not _children_can_use_cuda():
                return "CUDA has been started"
        except Exception as error:
            # Nothing is lost by going on without: a worker that needs what failed here meets the error itself.
            return root_cause(error)
        # Keeps the collector from touching, and so copying, this process's pages in every child.
        gc.freeze()
        return None

    def fork(self) -> int:
        """Fork a worker, whose connection and log follow as descriptors. Gives its process id."""
        connection, log = posix.receive_descriptors(self._channel.socket, 2)
        pid = posix.fork()
        if pid == 0:
            self._channel.socket.close()
            os.dup2(log, 1)
            os.dup2(log, 2)
            serve(Channel(socket.socket(fileno=connection)))
        os.close(connection)
        os.close(log)
        return pid

    def reap(self, pid: int) -> int:
        """Kill a forked worker, and give its exit code."""
        posix.kill(pid)
        return posix.wait_for(pid)


def _children_can_use_cuda() -> bool:
    """Only a child can tell: merely asking whether there is a GPU spoils CUDA for them, and leaves no sign here."""
    pid = posix.fork()
    if pid == 0:
        lost = True
        try:
            internals = sys.modules.get("everyshape.internals.torch")
            lost = internals is not None and internals.is_cuda_lost_to_fork()
        finally:
            os._exit(lost)
    return posix.wait_for(pid) == 0
