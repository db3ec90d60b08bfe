"""Run scripts as __main__, each in a fork where everyshape cannot be imported. Prints [exit code, output] for each."""

import importlib
import json
import os
import runpy
import sys
import tempfile
from pathlib import Path


def warm_up_torch():
    import torch

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        for dynamo in (False, True):
            module = torch.nn.Linear(2, 2).eval()
            torch.onnx.export(module, (torch.zeros(3, 2),), f"{folder}/m.onnx", dynamo=dynamo, verbose=False)


if __name__ == "__main__":
    preload, *scripts = sys.argv[1:]
    sys.modules["everyshape"] = None
    importlib.import_module(preload)
    if preload == "torch":
        warm_up_torch()
    for script in scripts:
        with tempfile.TemporaryFile("w+") as output:
            child = os.fork()
            if child == 0:
                os.dup2(output.fileno(), 1)
                os.dup2(output.fileno(), 2)
                sys.argv[:] = [script]
                sys.path.insert(0, str(Path(script).parent))
                runpy.run_path(script, run_name="__main__")
                sys.exit(0)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            output.seek(0)
            print(json.dumps([code, output.read()]), flush=True)
