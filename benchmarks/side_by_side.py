"""everyshape, `verify=True`, InputObserver and Polygraphy on the same graphs of the registry's modules.

truth.json says which graphs are faulty. `--truth` measures it again, with none of these four. This needs `polygraphy`
on PATH, and Unix. Leave the machine otherwise idle.
"""

import argparse
import collections
import itertools
import json
import logging
import multiprocessing
import os
import pickle
import random
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnxruntime
import torch
from sweep import draw, shapes_of
from tabulate import tabulate
from torch.onnx.verification import verify_onnx_program
from torch.utils._pytree import tree_leaves

from everyshape.spec.files import write_atomically

HERE = Path(__file__).resolve().parent
TRUTH = HERE / "truth.json"
SHAPES = 600
# Relative to an output's largest element. Between the two, the truth is "unclear".
RIGHT, FAULTY = 1e-4, 1e-2
SPECIAL_VALUES = (lambda x: x, lambda x: x * 30, torch.round)
LOADER = "import pickle\n\ndef load_data():\n    yield from pickle.load(open('inputs.pickle', 'rb'))\n"
Inputs = dict[str, torch.Tensor]


class Graph:
    """One module, exported into the working directory as most users would: dynamo, with names for its axes."""

    def __init__(self, path: Path) -> None:
        self.path, self.case = path, runpy.run_path(str(path))["case"]
        self.example = self.inputs_at(self.case.signature.example)
        axes = {
            name: {axis: size.text for axis, size in enumerate(spec.shape) if not size.text.isdecimal()}
            for name, spec in self.case.signature.inputs.items()
        }
        with mock.patch.object(logging.Logger, "warning") as warning:
            self.program = torch.onnx.export(
                self.model(),
                tuple(self.example.values()),
                "model.onnx",
                input_names=list(self.example),
                dynamic_axes=axes,
                verify=True,
            )
        self.was_warned = any("has a large" in call.args[0] for call in warning.call_args_list)

    def model(self) -> torch.nn.Module:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return self.case.module().eval()

    def inputs_at(self, sizes: dict[str, int]) -> Inputs:
        return {name: draw(spec, sizes) for name, spec in self.case.inputs.items()}

    def answers(self, each: list[Inputs]) -> Iterator[tuple[Inputs, list[np.ndarray]]]:
        for inputs in each:
            try:
                outputs = tree_leaves(self.model()(*(x.clone() for x in inputs.values())))
            except Exception:
                continue  # Outside the model's own domain.
            yield inputs, [torch.as_tensor(y).detach().numpy() for y in outputs]

    def usual_answers(self, count: int) -> list[tuple[Inputs, list[np.ndarray]]]:
        """At the export shape, the lowest, the highest, and then random ones."""
        shapes = list(shapes_of(self.case.dims, self.case.where))
        ends = [min(shapes, key=lambda s: sum(s.values())), max(shapes, key=lambda s: sum(s.values()))]
        chosen = [self.case.signature.example, *ends, *random.Random(0).sample(shapes, len(shapes))]
        return list(self.answers([self.inputs_at(sizes) for sizes in chosen[:count]]))

    @property
    def tolerance(self) -> float:
        return 1e-2 if any(x.dtype == torch.float16 for x in self.example.values()) else 1e-4


def truth(graph: Graph) -> str:
    """At up to 3,000 shapes and at least 600 inputs, whose floats are normal, or large, or whole."""
    shapes = list(shapes_of(graph.case.dims, graph.case.where))
    each = [
        {
            name: special(x) if x.is_floating_point() and ":" not in graph.case.inputs[name] else x
            for name, x in drawn
        }
        for sizes in itertools.islice(itertools.cycle(shapes), max(len(shapes), SHAPES))
        for special, drawn in [(random.choice(SPECIAL_VALUES), graph.inputs_at(sizes).items())]
    ]
    session, worst = onnxruntime.InferenceSession("model.onnx"), 0.0
    for inputs, rights in graph.answers(each):
        outputs = session.run(None, {name: x.numpy() for name, x in inputs.items()})
        for got, right in zip(outputs, rights, strict=True):
            finite = np.isfinite(right)
            if (got.shape, got.dtype) != (right.shape, right.dtype) or not np.isfinite(got[finite]).all():
                return "faulty"
            if not np.array_equal(got[~finite], right[~finite], equal_nan=right.dtype.kind == "f"):
                return "faulty"
            got, right = got[finite].astype(float), right[finite].astype(float)
            worst = max(worst, np.abs(got - right).max(initial=0) / np.abs(right).max(initial=1))
    return "right" if worst <= max(RIGHT, graph.tolerance) else "faulty" if worst > FAULTY else "unclear"


def verify(graph: Graph) -> bool:
    verify_onnx_program(graph.program)  # The export did this too, and it is timed here.
    return graph.was_warned


def observer(count: int) -> Callable[[Graph], bool]:
    def flags(graph: Graph) -> bool:
        model, watching, answers = graph.model(), torch.onnx.InputObserver(), graph.usual_answers(count)
        with watching(model, store_n_calls=count):
            for inputs, _ in answers:
                model(*inputs.values())
        watching.infer_arguments()
        return not all(row["SUCCESS"] for row in watching.check_discrepancies(graph.program, graph.tolerance))

    return flags


def polygraphy(graph: Graph) -> bool:
    from polygraphy.comparator import RunResults

    answers, names = graph.usual_answers(SHAPES), [value.name for value in graph.program.model.graph.outputs]
    Path("inputs.pickle").write_bytes(
        pickle.dumps([{n: x.numpy() for n, x in each.items()} for each, _ in answers])
    )
    Path("loader.py").write_text(LOADER)
    golden = RunResults()
    golden.add([dict(zip(names, outputs, strict=True)) for _, outputs in answers], runner_name="torch")
    golden.save("golden.json")
    flags = ["--onnxrt", "--data-loader-script", "loader.py", "--load-outputs", "golden.json", "--silent"]
    tolerances = ["--atol", str(graph.tolerance), "--rtol", str(graph.tolerance)]
    return subprocess.run(["polygraphy", "run", "model.onnx", *flags, *tolerances]).returncode != 0


def everyshape(graph: Graph) -> bool:
    case = graph.case
    flags = [
        *(f"--input={name}={spec}" for name, spec in case.inputs.items()),
        *(f"--dim={name}={low}..{high}" for name, (low, high) in case.dims.items()),
        *(f"--where={rule}" for rule in case.where),
    ]
    command = [
        "check",
        f"{graph.path}:{case.module.__name__}",
        "--onnx",
        "model.onnx",
        *flags,
        "--no-diagnose",
    ]
    return subprocess.run([sys.executable, "-m", "everyshape", *command]).returncode == 1


TOOLS = {
    "`verify=True`": verify,
    "InputObserver, its default 3 calls": observer(3),
    f"InputObserver, {SHAPES} calls": observer(SHAPES),
    f"Polygraphy, {SHAPES} inputs": polygraphy,
    "everyshape": everyshape,
}
_forked: list[Callable[[], Any]] = []


def _run_forked() -> Any:
    return _forked[-1]()


def apart(call: Callable[[], Any], on_crash: Any, on_error: Any) -> Any:
    """In a fork, since exports leak state and some graphs crash onnxruntime."""
    _forked.append(call)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
        try:
            return fork.submit(_run_forked).result()
        except BrokenProcessPool:
            return on_crash
        except Exception:
            return on_error


def measure(path: Path, known: str | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        random.seed(0), torch.manual_seed(1)
        graph = Graph(path)
        row = {"truth": known or apart(lambda: truth(graph), "faulty", "faulty")}
        for name, tool in TOOLS.items():
            started = time.perf_counter()
            row[name] = apart(lambda tool=tool: tool(graph), True, None), time.perf_counter() - started
        return row


def measure_apart(job: tuple[Path, str | None]) -> dict[str, Any]:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    return apart(lambda: measure(*job), *[{"truth": "not exported"}] * 2)


def is_flagged(row: dict[str, Any], tool: str) -> bool:
    """A tool that raises an error of its own gets the benefit of the doubt."""
    return row["truth"] == "faulty" if row[tool][0] is None else row[tool][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--truth", action="store_true", help="measure truth.json again")
    parser.add_argument(
        "--resume", type=Path, metavar="FILE", help="keep each row here, and go on from those"
    )
    parser.add_argument("only", nargs="*", help="cases (default: all)")
    arguments = parser.parse_args()
    known = json.loads(TRUTH.read_bytes()) if TRUTH.exists() else {}
    files = {f"{path.parent.name}/{path.stem}": path for path in sorted(HERE.parent.glob("cases/*/[!_]*.py"))}
    cases = {name: runpy.run_path(str(files[name]))["case"] for name in arguments.only or files}
    names = [name for name, case in cases.items() if not (case.make_inputs or case.constants)]
    torch.set_num_threads(1)
    torch.onnx.export(
        torch.nn.Linear(2, 2).eval(), (torch.zeros(3, 2),), verbose=False
    )  # Its imports are slow.
    rows = json.loads(arguments.resume.read_bytes()) if arguments.resume and arguments.resume.exists() else {}
    names = [name for name in names if name not in rows]
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        jobs = [(files[name], None if arguments.truth else known.get(name)) for name in names]
        for name, row in zip(names, pool.map(measure_apart, jobs), strict=True):
            rows[name] = row
            if arguments.resume:
                write_atomically(arguments.resume, json.dumps(rows))
    if arguments.truth:
        TRUTH.write_text(
            json.dumps({**known, **{name: row["truth"] for name, row in rows.items()}}, indent=0) + "\n"
        )

    from_atlas, groups = (
        json.loads((HERE.parent / "atlas/causes.json").read_bytes()),
        collections.defaultdict(list),
    )
    for name, row in rows.items():
        origin = "atlas" if name in from_atlas else "public reports" if cases[name].sources else "other"
        groups[f"faults: {origin}" if row["truth"] == "faulty" else row["truth"]].append(name)
    shown = [*sorted(group for group in groups if group.startswith("faults")), "right"]
    judged = [name for group in shown for name in groups[group]]
    table = [
        [
            tool,
            *(sum(is_flagged(rows[name], tool) for name in groups[group]) for group in shown),
            sum(rows[name][tool][0] is None for name in judged),
            np.mean([rows[name][tool][1] for name in judged]),
        ]
        for tool in TOOLS
    ]
    headers = [
        "flagged by",
        *(f"{group} ({len(groups[group])})" for group in shown),
        "raises itself",
        "seconds a graph",
    ]
    print(tabulate(table, headers, "github", floatfmt=".2f"))
    print("left out:", {group: own for group, own in groups.items() if group not in shown})
    for tool in TOOLS:
        wrong = [name for name in judged if is_flagged(rows[name], tool) != (rows[name]["truth"] == "faulty")]
        print(
            f"{tool} differs from the truth on:", ", ".join(f"{n} ({rows[n]['truth']})" for n in wrong[:30])
        )


if __name__ == "__main__":
    main()
