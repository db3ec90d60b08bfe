"""Time and peak memory with ten times the cases, ten times the shapes, and a model over 2 GB. Linux only."""

import argparse
import contextlib
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from tabulate import tabulate

SMALL = '''"""A small layer."""

import torch

from everyshape import Case


def build():
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())


case = Case(build, inputs={"x": "float32[batch, t, 8]"}, dims={"batch": (1, %d), "t": (1, %d)})
'''
LARGEST_SIZES = [(64, 128), (256, 256)]
LAYERS, WIDTH = 36, 4096
LARGE = f"""import torch


def build():
    return torch.nn.Sequential(*(torch.nn.Linear({WIDTH}, {WIDTH}, bias=False) for _ in range({LAYERS})))
"""


def measure(*words: object) -> tuple[float, float, float]:
    """Seconds, and the peak MiB of the host and of all processes. Shared pages count once."""
    started, host, together = time.perf_counter(), 0, 0
    command = [sys.executable, "-m", "everyshape", *map(str, words), "--no-cache", "--no-diagnose"]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            sizes = [each.memory_full_info().pss for each in [process, *process.children(recursive=True)]]
            host, together = max(host, sizes[0]), max(together, sum(sizes))
        time.sleep(0.3)
    if process.returncode:
        sys.exit(f"{command} exited with {process.returncode}")
    return time.perf_counter() - started, host / 2**20, together / 2**20


def small(folder: Path) -> None:
    rows = []
    for largest, (cases, shapes) in itertools.product(LARGEST_SIZES, [(10, 600), (100, 600), (10, 6000)]):
        family = Path(tempfile.mkdtemp(dir=folder))
        for index in range(cases):
            (family / f"case{index}.py").write_text(SMALL % largest)
        figures = measure("run", family, "--exporter", "torchscript", "--shapes", shapes)
        rows.append([largest, cases, shapes, *figures])
    headers = ["largest batch, t", "cases", "shapes", "seconds", "host MiB", "all MiB"]
    print(tabulate(rows, headers, "github", floatfmt=".0f"))


def large(folder: Path) -> None:
    (folder / "large.py").write_text(LARGE)
    weights = 4 * LAYERS * WIDTH**2 / 2**20
    spec = ["--input", f"x=float32[n,{WIDTH}]", "--dim", "n=1..4", "--shapes", 6]
    for exporter in ("torchscript", "dynamo"):
        seconds, _, peak = measure("check", f"{folder / 'large.py'}:build", *spec, "--exporter", exporter)
        print(
            f"{exporter}: {weights:.0f} MiB of weights pass in {seconds:.0f} s; peak {peak / weights:.1f} times"
        )


def main() -> None:
    parts = {"small": small, "large": large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help="small, large or both")
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
