"""The parent that imports a library once, and the children forked from it that answer the host."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import resource
import signal
import socket
import sys
import traceback
from typing import Any

from everyshape.protocol import FORK, Channel
from everyshape.spec.errors import InputError
from everyshape.worker.errors import Refused, root_cause

_COMMAND = list(sys.argv)


def main(mode: str, descriptor: str, preload: str) -> None:
    """`mode` is "fork" or "spawn" for a parent, and "serve" for a spawned child."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    channel = Channel(socket.socket(fileno=int(descriptor)))
    try:
        module = importlib.import_module(f"everyshape.worker.{preload}")
        if mode == "fork" and hasattr(module, "warm_up"):
            module.warm_up()
    except Exception as error:
        channel.send([{"unusable": root_cause(error)}])
        return
    if mode == "serve":
        _serve(channel)
    # Keeps the collector from touching, and so copying, the parent's pages in every child.
    gc.collect()
    gc.freeze()
    with contextlib.suppress(EOFError, ConnectionError):
        channel.send([{"unusable": None}])
        _supervise(channel, mode, preload)
    os.killpg(0, signal.SIGKILL)


def _supervise(channel: Channel, mode: str, preload: str) -> None:
    while True:
        command, descriptors, _, _ = socket.recv_fds(channel.socket, 1, 2)
        if not command:
            return
        if command != FORK:
            pid = channel.receive()
            os.kill(pid, signal.SIGKILL)
            channel.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            continue
        connection, log = descriptors
        pid = os.fork()
        if pid == 0:
            channel.socket.close()
            os.dup2(log, 1)
            os.dup2(log, 2)
            if mode == "spawn":
                os.set_inheritable(connection, True)
                os.execv(sys.executable, [sys.executable, _COMMAND[0], "serve", str(connection), preload])
            _serve(Channel(socket.socket(fileno=connection)))
        os.close(connection)
        os.close(log)
        channel.send(pid)


def _serve(channel: Channel) -> None:
    sys.dont_write_bytecode = True  # Leaves the user's folders as they were.
    services: dict[str, Any] = {}
    try:
        while True:
            request = channel.receive()
            reply = [_answer(services, request["call"], arguments) for arguments in request["each"]]
            try:
                channel.send(reply)
            except TypeError:
                channel.send([{"bug": traceback.format_exc()}])
    finally:
        os._exit(0)


def _answer(services: dict[str, Any], call: str, arguments: dict[str, Any]) -> dict[str, Any]:
    name, _, method = call.rpartition(".")
    try:
        if name not in services:
            services[name] = importlib.import_module(f"everyshape.worker.{name}").Service()
        return {"value": getattr(services[name], method)(**arguments)}
    except Refused as refusal:
        return {"refused": refusal.details}
    except InputError as error:
        return {"bad_input": str(error)}
    except BaseException:
        return {"bug": traceback.format_exc()}
