"""Speed against plain alternatives, as ratios from one run. Leave the machine otherwise idle."""

import argparse
import contextlib
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from minilm_diagnosis import SUBJECT

from everyshape.diagnose.diagnosis import Diagnosed
from everyshape.engine.targets import cells_of
from everyshape.engine.workspace import Workspace, usable_cores
from everyshape.load.case import load_case
from everyshape.options import Options
from everyshape.run import searching
from everyshape.scheduler import runner
from everyshape.stacks.catalog import STACKS

HERE = Path(__file__).resolve().parent
EVERYSHAPE = [sys.executable, "-m", "everyshape"]
NET = """
from torch import nn

def build():
    first = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(16, 10))
"""
PLAIN_CHECK = """
import io, random, numpy, onnxruntime, torch

torch.set_num_threads(1)  # Its best: more threads only slow a net of this size.
model, graph, axes = build().eval(), io.BytesIO(), {"x": {0: "b", 2: "h", 3: "w"}}
torch.onnx.export(model, (torch.randn(2, 3, 9, 12),), graph, dynamo=False, input_names=["x"], dynamic_axes=axes)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(graph.getvalue(), options)
with torch.no_grad():
    for _ in range(600):
        x = torch.randn(random.randint(1, 4), 3, random.randint(8, 64), random.randint(8, 64))
        assert numpy.allclose(session.run(None, {"x": x.numpy()})[0], model(x).numpy(), 1e-4, 1e-5)
"""


def timed(*command: object) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started, done.stdout


@contextlib.contextmanager
def noting_shapes(cells: list[tuple]) -> Iterator[None]:
    """Diagnosis is off, so its place is free for noting what each cell ran."""
    passing: dict[str, list] = {}

    def note(run: searching.CellRun, until: float | None = None) -> Diagnosed:
        cell, probes = run.cell, list(run.trials.outcomes) if run.trials else []
        if run.result.status == "pass":
            # A graph that has passed is not run again. The bare script has no such memory.
            probes = passing[cell.problem.name] = probes or passing[cell.problem.name]
        if run.graph:
            cells.append((run.graph.model, cell.target.exporter, run.graph.opset, probes))
        return Diagnosed(run.result)

    with mock.patch.object(runner, "diagnose", note):
        yield


def bare(folder: Path, cells: list[tuple], threads: int) -> tuple[float, list[float]]:
    """Its wall time, and the time in eager and onnxruntime of each cell that got as far as running."""
    (folder / "cells.pickle").write_bytes(pickle.dumps(cells))
    seconds, printed = timed(sys.executable, HERE / "bare.py", folder / "cells.pickle", threads)
    return seconds, [float(line) for line in printed.split()]


def small(folder: Path) -> None:
    (folder / "net.py").write_text(NET)
    (folder / "plain.py").write_text(NET + PLAIN_CHECK)
    flags = ["--input", "x=float32[b,3,h,w]", "--dim", "b=1..4,h=8..64,w=8..64", "--exporter", "torchscript"]
    commands = (
        [*EVERYSHAPE, "check", f"{folder / 'net.py'}:build", *flags],
        [sys.executable, folder / "plain.py"],
    )
    times = [[timed(*command)[0] for command in commands] for _ in range(21)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    print(f"a small net: {ours:.2f} s against {theirs:.2f} s for a bare script, ratio {ours / theirs:.2f}")


def minilm(folder: Path) -> None:
    ours, theirs = map(statistics.median, zip(*(minilm_once(folder) for _ in range(3)), strict=True))
    print(
        f"MiniLM: the search took {ours:.1f} s, eager and onnxruntime alone {theirs:.1f} s, ratio {ours / theirs:.2f}"
    )


def minilm_once(folder: Path) -> tuple[float, float]:
    threads, cells, spent, search = usable_cores(), [], [], searching.search

    def timed_search(*arguments: object) -> object:
        started = time.perf_counter()
        searched = search(*arguments)
        spent.append(time.perf_counter() - started)
        return searched

    with (
        Workspace(Options(shapes=200, diagnose=False)) as workspace,
        noting_shapes(cells),
        mock.patch.object(searching, "search", timed_search),
    ):
        workspace.threads = threads
        (cell,) = cells_of(load_case(SUBJECT), Options(exporter=["torchscript"]), workspace.interpreters)
        runner.Runner(workspace, cache=False).run([cell])
    _, (summed,) = bare(folder, cells, threads)
    return spent[0], summed


def startup(folder: Path) -> None:
    for word in ("--help", "list"):
        print(f"everyshape {word}: {min(timed(*EVERYSHAPE, word)[0] for _ in range(5)):.2f} s")


def main() -> None:
    parts = {part.__name__: part for part in (startup, small, minilm)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)} (default: all)")
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.setdefault("EVERYSHAPE_STACKS", str(STACKS["onnxruntime"].folder.parent))
            os.environ["EVERYSHAPE_CACHE"] = folder
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
