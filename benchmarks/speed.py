"""Speed against plain alternatives, as ratios from one run. Leave the machine otherwise idle."""

import argparse
import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import uv
from minilm_diagnosis import SUBJECT

from everyshape.cli import main as command_line
from everyshape.diagnose.diagnosis import Diagnosed
from everyshape.engine import subject_session as session
from everyshape.engine.settings import Settings
from everyshape.engine.workspace import Workspace
from everyshape.scheduler import runner
from everyshape.scheduler.targets import Choice, check_cells
from everyshape.stacks.catalog import STACKS

HERE = Path(__file__).resolve().parent
EVERYSHAPE = [sys.executable, "-m", "everyshape"]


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

    def note(run: session.CellRun, until: float | None = None) -> Diagnosed:
        cell, probes = run.cell, list(run.trials.outcomes) if run.trials else []
        if run.result.status == "pass":
            # A graph that has passed is not run again. The bare script has no such memory.
            probes = passing[cell.subject.id] = probes or passing[cell.subject.id]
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


def registry(folder: Path) -> None:
    words, cells = ["run", "--runtime", "ort-cpu", "--no-diagnose"], []
    started = time.perf_counter()
    with noting_shapes(cells), contextlib.redirect_stdout(None):
        command_line(words)
    cold = time.perf_counter() - started
    again, _ = timed(*EVERYSHAPE, *words)
    plain, ran = bare(folder, cells, threads=1)
    with_shapes = [cell for cell in cells if cell[3]]
    print(f"{len(cells)} cells, {sum(len(cell[3]) for cell in cells)} sets of inputs")
    print(f"cells that ran shapes: {len(with_shapes)} for everyshape, {len(ran)} for the bare script")
    print(f"cold: {cold:.0f} s against {plain:.0f} s for the bare script, ratio {cold / plain:.2f}")
    print(f"unchanged rerun: {again:.1f} s, {again / cold:.1%} of the cold time")


def minilm(folder: Path) -> None:
    threads, cells, spent, search = runner.usable_cores(), [], [], session.search

    def timed_search(*arguments: object) -> object:
        started = time.perf_counter()
        searched = search(*arguments)
        spent.append(time.perf_counter() - started)
        return searched

    with (
        Workspace(Settings(shapes=200, threads=threads)) as workspace,
        noting_shapes(cells),
        mock.patch.object(session, "search", timed_search),
    ):
        (cell,) = check_cells(SUBJECT, Choice(exporters=["torchscript"]), workspace.interpreters)
        runner.Runner(workspace, cache=False).run([cell])
    _, (summed,) = bare(folder, cells, threads)
    print(f"MiniLM, {len(cells[0][3])} sets of inputs: the search took {spent[0]:.1f} s")
    print(f"eager and onnxruntime alone took {summed:.1f} s, ratio {spent[0] / summed:.2f}")


def polygraphy(folder: Path) -> None:
    python, graph, tool = folder / "venv" / "bin" / "python", folder / "model.onnx", uv.find_uv_bin()
    timed(tool, "venv", "--python", sys.executable, folder / "venv")
    packages = ["polygraphy", *STACKS["onnxruntime"].packages]
    timed(tool, "pip", "install", "--compile-bytecode", "--python", python, *packages)
    model = f"{HERE.parent / 'examples' / 'model.py'}:FixedChunk"
    export = (
        "import runpy, sys, torch; module = runpy.run_path(sys.argv[1])['FixedChunk']();"
        "torch.onnx.export(module, (torch.zeros(2, 5, 8),), sys.argv[2], dynamo=False,"
        "input_names=['x'], dynamic_axes={'x': {0: 'batch', 1: 't'}})"
    )
    timed(sys.executable, "-c", export, model.rpartition(":")[0], graph)
    theirs = [python.with_name("polygraphy"), "run", graph, "--onnxrt", "--input-shapes"]
    each = min(timed(*theirs, f"x:[2,{steps},8]")[0] for steps in range(1, 11))
    print(f"{timed(theirs[0], '--version')[1].strip()}: {1 / each:.1f} shapes a second")
    ours = [
        "check",
        model,
        "--onnx",
        graph,
        "--input",
        "x=float32[batch,t,8]",
        "--dim",
        "batch=1..64,t=1..400",
    ]
    for shapes in (600, 6000):
        seconds, printed = timed(*EVERYSHAPE, *ours, "--shapes", shapes, "--no-cache")
        rate = int(printed.split(" agree with")[0].split()[-1]) / seconds
        print(
            f"everyshape --shapes {shapes}, start-up included: {rate:.0f} a second, {rate * each:.0f} times"
        )


def startup(folder: Path) -> None:
    for word in ("--help", "list"):
        print(f"everyshape {word}: {min(timed(*EVERYSHAPE, word)[0] for _ in range(5)):.2f} s")


def main() -> None:
    parts = {part.__name__: part for part in (startup, polygraphy, minilm, registry)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)} (default: all)")
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.setdefault("EVERYSHAPE_STACKS", str(STACKS["onnxruntime"].folder.parent))
            os.environ["EVERYSHAPE_CACHE"] = folder
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
