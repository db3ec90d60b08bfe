"""Unsigned inputs from every source, and the dtypes that are refused."""

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
from onnx import parser

pytestmark = pytest.mark.usefixtures("warm")

UNSIGNED = ["uint16", "uint32", "uint64"]
FLAGS = ["--shapes", 10, "--no-diagnose"]
SCRIPT = """
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(50, 3)

        def forward(self, x):
            return {returned}

    x = torch.arange(12).reshape(2, 6).to(torch.{dtype})
    axes = {{"x": {{0: "batch", 1: "n"}}}}
    torch.onnx.export(Net(), (x,), "net.onnx", input_names=["x"], dynamic_axes=axes, dynamo=True)
    """


@pytest.fixture
def graph(tmp_path):
    def make(dtype, body="y = Identity(x)", name="model.onnx"):
        text = f'<ir_version: 9, opset_import: ["": 20]> g ({dtype}[n] x) => ({dtype}[n] y) {{ {body} }}'
        onnx.save(parser.parse_model(text), tmp_path / name)
        return tmp_path / name

    return make


def without_top_bit(dtype):
    half = 2 ** (np.iinfo(dtype).bits - 1)
    return f"half = Constant<value = {dtype} {{{half}}}>()\ny = Mod(x, half)"


@pytest.mark.parametrize("dtype", UNSIGNED)
class TestUnsigned:
    def test_a_graph_alone_passes(self, command, graph, dtype):
        ran = command(graph(dtype), *FLAGS)
        assert (ran.code, f"--input 'x={dtype}[n]" in ran.out) == (0, True)

    def test_values_with_the_top_bit_are_tried_and_shrunk(self, command, graph, dtype):
        wrong = graph(dtype, without_top_bit(dtype), "wrong.onnx")
        flags = ["--input", f"x={dtype}[n]", "--values", "extreme", "--shapes", 10, "--diagnose-time", 5]
        ran = command(wrong, "--against", graph(dtype), *flags)
        assert (ran.code, ran.result["status"], ran.result["counterexample"]) == (1, "mismatch", {"n": 1})
        assert f"x=[{2 ** (np.iinfo(dtype).bits - 1)}]" in ran.out

    def test_the_largest_value_is_told_from_the_one_below(self, command, graph, dtype):
        most = np.iinfo(dtype).max
        body = f"most = Constant<value = {dtype} {{{most}}}>()\ny = Mod(x, most)"
        against = ["--against", graph(dtype), "--input", f"x={dtype}[n]:{most - 5}..{most}"]
        ran = command(graph(dtype, body, "wrong.onnx"), *against, "--shapes", 10, "--diagnose-time", 5)
        assert (ran.code, f"has {most}" in ran.out, f"x == {most}" in ran.out) == (1, True, True)

    def test_a_range_must_fit(self, command, graph, dtype):
        for values in ("-1..3", f"0..{np.iinfo(dtype).max + 1}"):
            command(graph(dtype), "--input", f"x={dtype}[n]:{values}").assert_refused(f"do not fit {dtype}")

    def test_a_module_is_the_reference_over_the_whole_range(self, command, graph, model_with, dtype):
        flags = ["--input", f"x={dtype}[n]:0..{np.iinfo(dtype).max}", "--dim", "n=1..9", *FLAGS]
        ran = command(graph(dtype), "--against", model_with("x.clone()"), *flags)
        assert (ran.code, ran.result["status"]) == (0, "pass")


@pytest.mark.parametrize(
    ("name", "dtype", "save"),
    [
        ("x.npy", "uint16", np.save),
        ("s.safetensors", "uint32", lambda path, x: safetensors.numpy.save_file({"x": x}, path)),
        ("s.pt", "uint64", lambda path, x: torch.save({"x": torch.from_numpy(x)}, path)),
    ],
)
def test_an_unsigned_sample_keeps_its_values(command, graph, tmp_path, name, dtype, save):
    rare = np.iinfo(dtype).max - 7
    save(tmp_path / name, np.array([1, rare, 2], dtype))
    body = (
        f"rare = Constant<value = {dtype} {{{rare}}}>()\nis = Equal(x, rare)\n"
        f"step = Cast<to = {getattr(onnx.TensorProto, dtype.upper())}>(is)\ny = BitwiseXor(x, step)"
    )
    wrong = graph(dtype, body, "wrong.onnx")
    ran = command(wrong, "--against", graph(dtype), "--samples", tmp_path / name, *FLAGS)
    assert (ran.code, f"has {rare}" in ran.out) == (1, True)


def test_a_negative_sample_fits_no_unsigned_input(command, graph, tmp_path):
    np.save(tmp_path / "x.npy", np.array([1, -1]))
    command(graph("uint64"), "--samples", tmp_path / "x.npy").assert_refused("fits no input")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "returned"), [("uint16", "x.float() / 65535"), ("uint32", "self.table(x.long())")]
)
def test_a_script_with_an_unsigned_example_passes(command, write, tmp_path, monkeypatch, dtype, returned):
    monkeypatch.chdir(tmp_path)
    ran = command(write(SCRIPT.format(dtype=dtype, returned=returned)), *FLAGS)
    assert (ran.code, f"--input 'x={dtype}[batch,n]:0..{65535 if dtype == 'uint16' else 49}" in ran.out) == (
        0,
        True,
    )


@pytest.mark.parametrize("dtype", ["string", "complex64", "float8e4m3fn"])
def test_a_graph_with_another_dtype_is_refused(command, graph, dtype):
    command(graph(dtype)).assert_refused(f"input x is of {dtype}", "uint16")


@pytest.mark.parametrize("dtype", ["string", "torch.complex64", "float8_e4m3fn"])
def test_a_spec_with_another_dtype_is_refused(command, graph, dtype):
    command(graph("float"), "--input", f"x={dtype}[n]").assert_refused("cannot be drawn")


def test_a_model_that_takes_only_another_dtype_is_refused(command, write):
    code = "def make():\n    return torch.nn.Identity(), (torch.ones(3, dtype=torch.complex64),)"
    command(f"{write(code)}:make").assert_refused("no tensor that can be drawn")


def test_a_sample_with_another_dtype_is_refused(command, graph, tmp_path):
    np.savez(tmp_path / "words.npz", x=np.array(["a", "b"]))
    np.save(tmp_path / "x.npy", np.ones(3, np.complex64))
    torch.save({"x": torch.ones(3).to(torch.float8_e4m3fn)}, tmp_path / "s.pt")
    for name, dtype in [("words.npz", "str"), ("x.npy", "complex64"), ("s.pt", "float8_e4m3fn")]:
        command(graph("float"), "--samples", tmp_path / name).assert_refused(f"has 'x' as {dtype}")
