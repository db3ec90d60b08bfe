"""Time and peak memory of each workaround in onnxruntime, against the torch function that it replaces.

    python benchmarks/workarounds.py [NAME ...]

The torch function is exported with fixed shapes, often the only way that it can be. The workaround is
exported with every input dim dynamic. Each graph runs on one thread in a fresh process. Needs Linux's /proc.
"""

from __future__ import annotations

import argparse
import io
import multiprocessing
import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from tabulate import tabulate

OPSET = 18  # The first with Col2Im, the native fold.
LEAST_RUNS = 5
LEAST_SECONDS = 0.3
FEATURES = (1, 256, 255, 255)
SHAPES_BY_RANK = {1: (1, 256, 16000), 2: (1, 256, 252, 252), 3: (1, 64, 28, 56, 56)}


class Row(NamedTuple):
    name: str
    setting: str
    shapes: list[tuple[int, ...]]
    native: Callable[..., Any]
    ours: Callable[..., Any]
    dtype: str = "float32"


def rows() -> list[Row]:
    # Imported here so that the measuring processes do not load torch.
    import torch
    from torch.nn import functional

    from everyshape import workarounds

    def row(
        name: str, shapes: list[tuple[int, ...]], native: Any = None, dtype: str = "float32", **kw: Any
    ) -> Row:
        function, ours = native or getattr(functional, name), getattr(workarounds, name)
        setting = ", ".join(f"{key}={value}" for key, value in kw.items())
        return Row(name, setting, shapes, lambda *x: function(*x, **kw), lambda *x: ours(*x, **kw), dtype)

    def pad_by_one(x: Any, multiple: int, dims: Any) -> Any:
        return functional.pad(x, (0, 1, 0, 1))

    def on_integers(name: str, native: Callable[..., Any]) -> Row:
        return row(name, [(1_000_000,)], native, "int64", other=7)

    return [
        row("conv1d", [(1, 64, 16000), (8, 64, 31)], padding="same"),
        row("conv2d", [FEATURES, (8, 256, 3, 3)], padding=1),
        row("conv3d", [(1, 16, 32, 64, 64), (4, 16, 3, 3, 3)]),
        row("correlate2d", [FEATURES, (1, 256, 7, 7)], functional.conv2d),
        row("correlate2d", [FEATURES, (256, 1, 7, 7)], functional.conv2d, groups=256),
        row("unfold", [(1, 64, 128, 128)], kernel_size=3, padding=1),
        row("fold", [(1, 576, 16384)], output_size=(128, 128), kernel_size=(3, 3), padding=(1, 1)),
        row("fold", [(8, 768, 1024)], output_size=(512, 512), kernel_size=(16, 16), stride=(16, 16)),
        row(
            "sliding_windows", [(8, 160000)], lambda x, **kw: x.unfold(**kw), dimension=1, size=400, step=160
        ),
        *(
            row(f"adaptive_{kind}_pool{rank}d", [shape], output_size=100 if rank == 1 else 7)
            for kind in ("avg", "max")
            for rank, shape in SHAPES_BY_RANK.items()
        ),
        row("interpolate_nearest", [(1, 256, 128, 128)], functional.interpolate, scale_factor=2.0),
        row("interpolate_nearest", [(1, 256, 128, 128)], functional.interpolate, size=(255, 255)),
        row("pad_to_multiple", [FEATURES], pad_by_one, multiple=32, dims=(2, 3)),
        row("roll", [(8, 56, 56, 96)], torch.roll, shifts=(3, 3), dims=(1, 2)),
        row("roll", [FEATURES], torch.roll, shifts=3, dims=3),
        row("squeeze", [FEATURES], torch.squeeze, dim=0),
        on_integers("floor_divide", lambda x, other: torch.div(x, other, rounding_mode="floor")),
        on_integers("ceil_divide", lambda x, other: -torch.div(-x, other, rounding_mode="floor")),
        on_integers("remainder", torch.remainder),
    ]


def make_inputs(shapes: list[tuple[int, ...]], dtype: str) -> dict[str, Any]:
    generator = np.random.default_rng(0)
    return {
        f"x{number}": generator.integers(-999, 999, shape)
        if dtype == "int64"
        else generator.standard_normal(shape, dtype=np.float32)
        for number, shape in enumerate(shapes)
    }


def export(row: Row, function: Callable[..., Any], dynamic: bool) -> bytes:
    import torch

    class Call(torch.nn.Module):
        def forward(self, *inputs: Any) -> Any:
            return function(*inputs)

    inputs = make_inputs(row.shapes, row.dtype)
    graph = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Call(),
            tuple(torch.from_numpy(array) for array in inputs.values()),
            graph,
            dynamo=False,
            opset_version=OPSET,
            input_names=list(inputs),
            dynamic_axes={name: list(range(array.ndim)) for name, array in inputs.items() if dynamic},
        )
    return graph.getvalue()


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(graph: bytes, shapes: list[tuple[int, ...]], dtype: str) -> tuple[float, float, Any]:
    """The best CPU milliseconds, the peak MiB of session, inputs and one run, and the output."""
    before = megabytes("VmRSS")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    inputs = make_inputs(shapes, dtype)
    (output,) = session.run(None, inputs)
    peak = megabytes("VmHWM") - before
    seconds: list[float] = []
    while len(seconds) < LEAST_RUNS or sum(seconds) < LEAST_SECONDS:
        start = time.process_time()
        session.run(None, inputs)
        seconds.append(time.process_time() - start)
    return 1000 * min(seconds), peak, output


def measure_apart(row: Row, graph: bytes) -> tuple[float, float, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, graph, row.shapes, row.dtype).result()


def compare(row: Row) -> list[str]:
    native_ms, native_mb, expected = measure_apart(row, export(row, row.native, dynamic=False))
    our_ms, our_mb, got = measure_apart(row, export(row, row.ours, dynamic=True))
    np.testing.assert_allclose(got, expected, atol=1e-5 * np.abs(expected).max(), err_msg=row.name)
    inputs = " and ".join("x".join(map(str, shape)) for shape in row.shapes)
    return [
        f"`{row.name}`",
        f"{inputs}, `{row.setting}`" if row.setting else inputs,
        f"{native_ms:.1f}",
        f"{our_ms / native_ms:.1f}",
        f"{native_mb:.0f}",
        f"{our_mb / native_mb:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="functions to measure (default: all)")
    names, known = parser.parse_args().names, rows()
    if unknown := set(names) - {row.name for row in known}:
        parser.error(f"no such function: {', '.join(sorted(unknown))}")
    table = [compare(row) for row in known if not names or row.name in names]
    headers = ["function", "input", "native ms", "time ratio", "native MiB", "memory ratio"]
    print(tabulate(table, headers, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
