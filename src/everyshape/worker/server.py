"""A worker's main loop: connect to the host, and answer its requests with one service."""

from __future__ import annotations

import importlib
import inspect
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from everyshape import posix
from everyshape.protocol.channel import Channel
from everyshape.protocol.errors import HarnessBug, LibraryError, Unavailable
from everyshape.protocol.example import LENT_PACKAGES
from everyshape.protocol.request import Request, UseService
from everyshape.spec.errors import InputError
from everyshape.worker.errors import is_missing_library, root_cause


def main(mode: str, address: str, module: str = "") -> None:
    """`mode` is "fork" for a fork server, whose socket is inherited, or "spawn" for a worker that calls a port.

    With "capture" this is no server: it runs the script that the folder at `address` names.
    """
    posix.disable_core_dumps()
    if mode == "capture":
        sys.path.append(str(Path(address, LENT_PACKAGES)))
        importlib.import_module("everyshape.worker.capture.script").main(Path(address))
    elif mode == "fork":
        from everyshape.worker.fork_server import serve_forks

        serve_forks(Channel(socket.socket(fileno=int(address))), module)
    else:
        serve(_connect(int(address)))


def serve(channel: Channel) -> NoReturn:
    """Answer batches of requests. The reply to each is its value, or the error that it ended in."""
    sys.dont_write_bytecode = True  # Leaves the user's folders as they were.
    # A worker is ended by a signal, which would lose what the model printed into a buffer.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    service = _Dispatcher()
    try:
        while True:
            replies = [answer(service.handle, request) for request in channel.receive()]
            try:
                channel.send(replies)
            except TypeError:
                channel.send([HarnessBug(traceback.format_exc())])
    finally:
        os._exit(0)


def answer(handle: Callable[[Any], object], request: Request[Any]) -> object:
    try:
        return handle(request)
    except (LibraryError, Unavailable) as error:
        return error
    except InputError as error:
        return InputError(str(error))
    except BaseException:
        return HarnessBug(
            f"everyshape failed in a worker, in {type(request).__name__}:\n{traceback.format_exc()}"
        )


def import_module(name: str) -> ModuleType:
    """A module of this package. Raises Unavailable where a library is at fault, and not our own code."""
    try:
        return importlib.import_module(f"everyshape.worker.{name}")
    except Exception as error:
        if is_missing_library(error):
            raise Unavailable(root_cause(error)) from None
        raise


class _Dispatcher:
    """The table from each class of request to the method that answers it."""

    def __init__(self) -> None:
        self._handlers: dict[type, Callable[[Any], object]] = {UseService: self._use}

    def handle(self, request: Request[Any]) -> object:
        return self._handlers[type(request)](request)

    def _use(self, request: UseService) -> None:
        service = import_module(request.module).Service()
        for name, method in inspect.getmembers(type(service), lambda member: hasattr(member, "handles")):
            self._handlers[method.handles] = getattr(service, name)


def _connect(port: int) -> Channel:
    """The host writes a password to standard input, and keeps that open for as long as it lives."""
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
