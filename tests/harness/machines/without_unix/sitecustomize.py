"""On PYTHONPATH, this takes from every Python what Windows lacks: fork, fcntl, descriptor passing and groups."""

import os
import signal
import socket
import subprocess
import sys

sys.modules["fcntl"] = None
for module, names in [
    (os, ["fork", "forkpty", "killpg", "setsid", "setpgid", "getpgid"]),
    (socket, ["send_fds", "recv_fds"]),
    (signal, ["SIGPIPE", "SIGHUP"]),
]:
    for name in names:
        delattr(module, name)

start = subprocess.Popen.__init__


def start_portably(self, *arguments, **options):
    for option in ("pass_fds", "start_new_session", "process_group", "preexec_fn"):
        assert not options.get(option), f"{option} is Unix-only"
    start(self, *arguments, **options)


subprocess.Popen.__init__ = start_portably
