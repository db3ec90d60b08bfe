"""A worker's entry point. It loads everyshape alone: the host's site-packages stay off `sys.path`."""

import importlib.util
import sys
from pathlib import Path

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

    from everyshape.worker.server import main

    main(*sys.argv[1:])
