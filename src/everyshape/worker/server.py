"""A worker's main loop: connect to the host, and answer its calls with one service."""

from __future__ import annotations

import importlib
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

from everyshape.protocol.channel import Channel
from everyshape.protocol.errors import HarnessBug, LibraryError, Unavailable
from everyshape.protocol.request import USE_SERVICE, MethodCall
from everyshape.spec.errors import InputError
from everyshape.worker.errors import is_missing_library, root_cause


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
            replies = [answer(handle, call) for call in channel.receive()]
            try:
                channel.send(replies)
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
