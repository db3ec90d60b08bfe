"""The main loops of a worker, which answers the host's calls, and of a fork server, which forks workers."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NoReturn

from everyshape import posix
from everyshape.protocol.channel import Channel
from everyshape.protocol.errors import HarnessBug, LibraryError, Unavailable
from everyshape.protocol.request import USE_SERVICE, MethodCall, Preload
from everyshape.spec.errors import InputError
from everyshape.worker.errors import is_missing_library, root_cause

# Far above Python's default, since a collection finds little to free during an import or a capture.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """Collect garbage seldom. For imports and captures, which keep most objects; not for work on real tensors."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def serve(channel: Channel) -> NoReturn:
    """Answer batches of calls. The reply to each is its value, or the error that it ended in."""
    sys.dont_write_bytecode = True  # Leaves the user's folders as they were.
    # A worker is ended by a signal, which would lose what the model printed into a buffer.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    service = None

    def handle(call: MethodCall) -> object:
        nonlocal service
        if call.method != USE_SERVICE:
            return getattr(service, call.method)(*call.args, **(call.kwargs or {}))
        service = import_module(*call.args).Service()
        return None

    try:
        while True:
            try:
                channel.send([answer(handle, call) for call in channel.receive()])
            except TypeError:
                channel.send([HarnessBug(traceback.format_exc())])
    finally:
        os._exit(0)


def answer(handle: Callable[[MethodCall], object], call: MethodCall) -> object:
    try:
        return handle(call)
    except (LibraryError, Unavailable) as error:
        return error
    except InputError as error:
        return InputError(str(error))
    except BaseException:
        return HarnessBug(f"everyshape failed in a worker, in {call.method}:\n{traceback.format_exc()}")


def import_module(name: str) -> ModuleType:
    """A module of this package. Raises Unavailable where a library is at fault, and not our own code."""
    try:
        return importlib.import_module(f"everyshape.worker.{name}")
    except Exception as error:
        if is_missing_library(error):
            raise Unavailable(root_cause(error)) from None
        raise


def connect(port: int) -> Channel:
    """Connect to the host with the password on standard input. The worker ends when that input closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the host, which then ends its workers.
    lifeline = os.fdopen(os.dup(0), "rb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(lifeline.readline())
    channel = Channel(connection)
    channel.send(os.getpid())

    def end_with_the_host() -> None:
        lifeline.read()
        os._exit(0)

    threading.Thread(target=end_with_the_host, daemon=True).start()
    return channel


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
        """Import and warm up. Returns why this process cannot be forked, or None where it can."""
        import_module(request.module)
        try:
            if request.imports and "torch" in sys.modules:
                sys.modules["torch"].set_num_threads(
                    1
                )  # An import may compute, and threads do not survive a fork.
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
    """Fork a child to find out. Even asking whether there is a GPU breaks CUDA in children, and shows only there."""
    pid = posix.fork()
    if pid == 0:
        lost = True
        try:
            internals = sys.modules.get("everyshape.internals.torch")
            lost = internals is not None and internals.is_cuda_lost_to_fork()
        finally:
            os._exit(lost)
    return posix.wait_for(pid) == 0
