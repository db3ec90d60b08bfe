"""A worker's entry point. It loads everyshape alone: the host's site-packages stay off `sys.path`."""

import importlib.util
import socket
import sys
from pathlib import Path


def main(mode: str, address: str, module: str = "") -> None:
    """`mode` is "fork" for a fork server, whose socket is inherited, or "spawn" for a worker that calls a port.

    With "capture" this is no server: it runs the script that the folder at `address` names.
    """
    from everyshape import posix
    from everyshape.protocol.channel import Channel
    from everyshape.protocol.example import LENT_PACKAGES
    from everyshape.worker import server

    posix.disable_core_dumps()
    if mode == "capture":
        sys.path.append(str(Path(address, LENT_PACKAGES)))
        importlib.import_module("everyshape.worker.capture.script").main(Path(address))
    elif mode == "fork":
        server.serve_forks(Channel(socket.socket(fileno=int(address))), module)
    else:
        server.serve(server.connect(int(address)))


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location(
        "everyshape", here.parent / "__init__.py", submodule_search_locations=[str(here.parent)]
    )
    assert spec is not None
    assert spec.loader is not None
    sys.modules["everyshape"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["everyshape"])

    main(*sys.argv[1:])
