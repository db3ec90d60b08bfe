"""Three tools, each with the same time, on faults that show only at far sizes, on other values or in float16.

Each graph's truth is checked first, by ONNX's reference evaluator on the module's own `shows_at` input.
This needs `polygraphy` on PATH.
"""

import itertools
import os
import pickle
import random
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import hidden_faults
import numpy as np
import onnx
import onnx_ir
import torch
from onnx.reference import ReferenceEvaluator
from onnxruntime.transformers.float16 import convert_float_to_float16
from polygraphy.comparator import RunResults
from tabulate import tabulate

LOADER = "import pickle\n\ndef load_data():\n    yield from pickle.load(open('inputs.pickle', 'rb'))\n"
# What a careful user would try: the sizes that are served, other scales, silence, and whole numbers.
LARGEST = {"batch": 64, "length": 8192}
VALUES = (lambda x: x, lambda x: x * 30, torch.zeros_like, torch.round)
MOST_TOKENS, INPUTS_IN_A_CALL = 2**14, 200
# Relative to the output's largest element.
FAULTY = 0.05


def built(kind: type) -> torch.nn.Module:
    torch.manual_seed(0)
    return kind().eval()


def export(kind: type) -> None:
    """By the TorchScript exporter, since dynamo refuses a branch on values."""
    axes = {"x": {0: "batch", 1: "length"}}
    example = (hidden_faults.tokens(10, batch=2),)
    torch.onnx.export(
        built(kind),
        example,
        "model.onnx",
        dynamo=False,
        input_names=["x"],
        output_names=["y"],
        dynamic_axes=axes,
    )
    if kind.is_float16:
        narrow = onnx_ir.from_proto(convert_float_to_float16(onnx.load("model.onnx"), keep_io_types=True))
        narrow.graph.sort()  # The converter appends its casts, and the evaluator takes nodes in their order.
        onnx_ir.save(narrow, "model.onnx")


def is_faulty(kind: type) -> bool:
    """The evaluator rounds each value as its type says, as a GPU does."""
    x = kind.shows_at() if kind.shows_at else hidden_faults.tokens(8000)
    (got,), right = ReferenceEvaluator("model.onnx").run(None, {"x": x.numpy()}), built(kind)(x).numpy()
    return got.shape != right.shape or not np.abs(got - right).max() <= FAULTY * np.abs(right).max()


def inputs(kind: type) -> Iterator[torch.Tensor]:
    """The ends of each dim first, and then sizes that are even in their logarithm."""
    rng, values = random.Random(0), itertools.cycle(VALUES[:1] if kind.is_float16 else VALUES)
    ends = [(1, 1), (LARGEST["batch"], 10), (1, LARGEST["length"])]
    drawn = ([round(most ** rng.random()) for most in LARGEST.values()] for _ in itertools.count())
    yield from (hidden_faults.tokens(length, batch=batch) for batch, length in ends)
    for batch, length in (sizes for sizes in drawn if sizes[0] * sizes[1] <= MOST_TOKENS):
        yield next(values)(hidden_faults.tokens(length, batch=batch))


def tolerance(kind: type) -> float:
    return 1e-2 if kind.is_float16 else 1e-4


def polygraphy(kind: type, batch: list[torch.Tensor]) -> bool:
    model, golden = built(kind), RunResults()
    Path("loader.py").write_text(LOADER)
    Path("inputs.pickle").write_bytes(pickle.dumps([{"x": x.numpy()} for x in batch]))
    golden.add([{"y": model(x).numpy()} for x in batch], runner_name="torch")
    golden.save("golden.json")
    flags = ["--onnxrt", "--data-loader-script", "loader.py", "--load-outputs", "golden.json", "--validate"]
    limits = ["--atol", str(tolerance(kind)), "--rtol", str(tolerance(kind))]
    command = ["polygraphy", "run", "model.onnx", "--silent", *flags, *limits]
    return subprocess.run(command, capture_output=True, check=False).returncode != 0


def observer(kind: type, batch: list[torch.Tensor]) -> bool:
    model, watching = built(kind), torch.onnx.InputObserver()
    with watching(model, store_n_calls=len(batch)):
        for x in batch:
            model(x)
    watching.infer_arguments()
    program = torch.onnx.ONNXProgram(onnx_ir.load("model.onnx"), None)
    return not all(row["SUCCESS"] for row in watching.check_discrepancies(program, tolerance(kind)))


def within(seconds: float, flags: Callable[[type, list[torch.Tensor]], bool], kind: type) -> str:
    """Whether a tool flags the graph, and after how many inputs. A call that has begun is finished."""
    each, ends, count = inputs(kind), time.monotonic() + seconds, 0
    while time.monotonic() < ends:
        count += INPUTS_IN_A_CALL
        if flags(kind, list(itertools.islice(each, INPUTS_IN_A_CALL))):
            return f"flags, within {count}"
    return f"passes {count}"


def everyshape(kind: type) -> int:
    model = f"{hidden_faults.__file__}:{kind.__name__}"
    command = [sys.executable, "-m", "everyshape", "check", "model.onnx", "--against", model, "--no-diagnose"]
    return subprocess.run(command, capture_output=True, check=False).returncode


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for group, kinds in hidden_faults.GROUPS.items():
            for kind in kinds:
                export(kind)
                faulty, started = is_faulty(kind), time.monotonic()
                code = everyshape(kind)
                seconds = time.monotonic() - started
                peers = [within(seconds, peer, kind) for peer in (polygraphy, observer)]
                rows.append([group, kind.__name__, faulty, code, round(seconds), *peers])
                print(*rows[-1], file=sys.stderr)
    headers = [
        "group",
        "model",
        "faulty",
        "everyshape's exit code",
        "seconds",
        "Polygraphy",
        "InputObserver",
    ]
    print(tabulate(rows, headers, "github"))


if __name__ == "__main__":
    main()
