"""A protobuf holds up to 2 GiB, and the tools must take a graph whose weights are more."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from everyshape.diagnose.excerpts import excerpt_of
from everyshape.worker import graph_files, tools

WIDTH = 1024
ROWS_ABOVE_2_GIB = 2**31 // (4 * WIDTH) + 1
FIRST_ROWS = np.random.default_rng(0).random((8, WIDTH), "float32")


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def table(folder, name, rows, first):
    """A tensor in a sparse file, with zeros after its first rows."""
    with (folder / f"{name}.data").open("wb") as file:
        file.write(first)
        file.truncate(rows * WIDTH * 4)
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[rows, WIDTH])
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=f"{name}.data")
    return tensor


def embedding(folder, place, rows, more_rows=8):
    """A graph that adds the first rows of two tables to its input."""
    tables = [table(folder, "table", rows, FIRST_ROWS.tobytes()), table(folder, "more", more_rows, b"")]
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        embedding (float[t, {WIDTH}] x) => (float[t, {WIDTH}] y) {{
            zero = Constant <value_int = 0> ()
            one = Constant <value_int = 1> ()
            shape = Shape(x)
            length = Gather(shape, zero)
            positions = Range(zero, length, one)
            found = Gather(table, positions)
            zeros = Gather(more, positions)
            y = Sum(x, found, zeros)
        }}
    """)
    for each in tables:
        if place == "initializer":
            model.graph.initializer.append(each)
        else:
            model.graph.node.insert(0, helper.make_node("Constant", [], [each.name], value=each))
    onnx.save(model, folder / "given.onnx")
    return folder / "given.onnx"


def assert_gives_the_first_rows(path):
    (found,) = onnxruntime.InferenceSession(path).run(None, {"x": np.zeros_like(FIRST_ROWS)})
    np.testing.assert_allclose(found, FIRST_ROWS, atol=0.01)


@pytest.mark.parametrize("place", ["initializer", "constant"])
@pytest.mark.parametrize("function", ["convert_to_float16", "quantize_to_int8", "run_onnxscript"])
def test_weights_above_the_limit_stay_outside_the_graph(folder, monkeypatch, function, place):
    monkeypatch.setattr(graph_files, "LARGEST_FILE_BYTES", 10_000)
    getattr(tools, function)(str(embedding(folder, place, 64)), str(folder / "made.onnx"))
    assert {path.name for path in folder.iterdir()} == {
        "given.onnx",
        "table.data",
        "more.data",
        "made.onnx",
        "made.onnx.data",
    }
    assert (folder / "made.onnx").stat().st_size < 10_000
    assert_gives_the_first_rows(folder / "made.onnx")


@pytest.mark.slow
def test_a_graph_above_2_gib_is_checked_in_float16(command, folder):
    graph = embedding(folder, "initializer", ROWS_ABOVE_2_GIB)
    ran = command(
        graph, "--dim", "t=1..4", "--after", "fp16", "--shapes", 4, "--no-diagnose", "--timeout", 900
    )
    assert (ran.result["status"], ran.result["precision"]["kind"]) == ("pass", "float16")


@pytest.mark.slow
def test_a_reproducers_copy_of_a_tool_takes_constants_above_2_gib(folder):
    graph = embedding(folder, "constant", ROWS_ABOVE_2_GIB // 2, ROWS_ABOVE_2_GIB // 2 + 1)
    script = excerpt_of("everyshape.worker.tools.convert_to_float16")
    script += f"\nconvert_to_float16({str(graph)!r}, 'made.onnx')"
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
    assert_gives_the_first_rows(folder / "made.onnx")
