"""`check model.onnx`: alone, against another graph and against a model. The graphs are written node by node."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
from onnx import numpy_helper, parser
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

pytestmark = pytest.mark.usefixtures("warm")

WEIGHTS = np.random.default_rng(0).standard_normal((16, 16)).astype(np.float32) / 4
LAYER = "(float[b,t,16] x) => (float[b,t,16] y) { h = MatMul(x, w)\n%s }"
RIGHT = LAYER % "y = Tanh(h)"
# Token 11 is scaled, and so only where there are 12.
ONE_TOKEN = LAYER % (
    "a = Tanh(h)\ns = Shape<start=1, end=2>(x)\nt = Squeeze(s)\ni = Range(zero, t, one)\ne = Equal(i, eleven)\n"
    "g = Where(e, gain, unit)\nu = Unsqueeze(g, last)\ny = Mul(a, u)"
)
FLAGS = ["--shapes", 30, "--diagnose-time", 5]


@pytest.fixture
def graph(tmp_path):
    def make(text, name="model.onnx", half=False, gain=0.5):
        model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')
        constants = {"w": WEIGHTS, "zero": 0, "one": 1, "eleven": 11, "last": [-1], "frozen": [2, 7, 16]}
        constants |= {"gain": np.float32(gain), "unit": np.float32(1)}
        used = {name for node in model.graph.node for name in node.input}
        model.graph.initializer.extend(
            numpy_helper.from_array(np.array(v), n) for n, v in constants.items() if n in used
        )
        onnx.save(convert_float_to_float16(model) if half else model, tmp_path / name)
        return tmp_path / name

    return make


class TestAlone:
    def test_a_sound_graph_passes_and_no_torch_is_consulted(self, command, graph, monkeypatch):
        monkeypatch.setattr("everyshape.engine.workspace.Workspace.torch_of", None)
        ran = command(graph(RIGHT), *FLAGS)
        assert (ran.code, ran.result["torch"], ran.result["reference"]) == (
            0,
            "none",
            "the unoptimised graph",
        )
        assert "No torch model was consulted" in ran.out
        assert "--input 'x=float32[b,t,16]'" in ran.out

    def test_a_graph_must_run_at_the_shapes_that_it_declares(self, command, graph):
        ran = command(graph(LAYER % "y = Reshape(h, frozen)"), *FLAGS)
        assert (ran.code, ran.result["stage"], ran.result["values"]) == (1, "run", None)
        assert ran.result["condition"] == "b != 2 or t != 7"

    def test_its_outputs_must_have_the_shapes_that_it_declares(self, command, graph):
        ran = command(graph(LAYER % "y = Concat<axis=1>(h, h)"), *FLAGS)
        assert ran.result["message"] == "output 'y' has shape (1, 2, 16); the graph declares [b, t, 16]"

    def test_one_that_does_not_load_is_a_finding(self, command, graph):
        ran = command(graph(LAYER % "y = Add(h, one)"), *FLAGS)
        assert (ran.code, ran.result["stage"]) == (1, "load")

    def test_random_nodes_are_named_and_the_rest_is_checked(self, command, graph):
        ran = command(graph(LAYER % "r = RandomNormalLike(h)\ny = Add(h, r)"), *FLAGS)
        assert (ran.code, "random numbers in RandomNormalLike" in ran.out) == (0, True)

    def test_an_ort_file_is_refused_by_name(self, command, graph):
        command(graph(RIGHT, "model.ort")).assert_refused(".ort format")


class TestAgainstAGraph:
    def test_the_same_function_in_other_nodes_passes_and_a_slight_change_does_not(self, command, graph):
        reference = graph(RIGHT, "reference.onnx")
        other = "d = Add(h, h)\ns = Sigmoid(d)\nt = Add(s, s)\ny = Sub(t, unit)"
        assert command(graph(LAYER % other), "--against", reference, *FLAGS).code == 0
        ran = command(graph(ONE_TOKEN, gain=1.001), "--against", reference, *FLAGS)
        assert (ran.result["counterexample"], "reference.onnx has" in ran.result["message"]) == (
            {"b": 1, "t": 12},
            True,
        )
        script = Path(ran.result["reproducer"], "reproduce.py")
        done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
        assert (done.returncode, "FAULT: " in done.stderr, "import torch" in script.read_text()) == (
            1,
            True,
            False,
        )

    def test_float16_is_judged_at_its_own_precision(self, command, graph):
        reference = graph(RIGHT, "reference.onnx")
        sound = command(graph(RIGHT, half=True), "--against", reference, *FLAGS)
        near = sound.result["precision"]
        assert (sound.code, near["kind"], near["top1"] > 0.98) == (0, "float16", True)
        assert 1e-4 < near["error"] < 2e-3 and near["cosine"] > 0.9999  # noqa: PT018
        faulty = command(graph(ONE_TOKEN, half=True), "--against", reference, *FLAGS)
        assert (faulty.result["status"], faulty.result["counterexample"]) == ("mismatch", {"b": 1, "t": 12})

    def test_an_error_that_jumps_at_some_shapes_is_found_below_the_limit(self, command, graph):
        ran = command(
            graph(ONE_TOKEN, half=True, gain=0.975),
            "--against",
            graph(RIGHT, "r.onnx"),
            "--dim",
            "t=1..14",
            *FLAGS,
        )
        assert (ran.code, "where other shapes have" in ran.result["message"]) == (1, True)

    def test_int8_passes_and_says_what_it_can_hide(self, command, graph, tmp_path):
        quantization.quantize_dynamic(reference := graph(RIGHT), tmp_path / "int8.onnx")
        ran = command(tmp_path / "int8.onnx", "--against", reference, *FLAGS)
        assert (ran.code, ran.result["precision"]["kind"], "int8 noise" in ran.out) == (0, "int8", True)

    def test_graphs_whose_inputs_differ_are_refused(self, command, graph):
        other = graph("(float[b] x, float[b] z) => (float[b] y) { y = Add(x, z) }", "other.onnx")
        command(graph(RIGHT), "--against", other).assert_refused("inputs differ", "z as float32['b']")


class TestAgainstAModel:
    MODEL = """
        class Net(torch.nn.Module):
            def __init__(self, power=1):
                super().__init__()
                self.power = power

            def forward(self, left, right):
                return {"sum": left + right, "gap": (left - right) ** self.power, "odd": left.sin()}
        """
    GRAPH = (
        "(float[n] {0}, float[n] {1}) => (float[n] {2}, float[n] {3}) {{ {2} = Sub({4})\n{3} = Add({4}) }}"
    )

    @pytest.fixture
    def checked(self, command, graph, write):
        def run(names, order, *flags, model="Net"):
            file = graph(self.GRAPH.format(*names.split(), order))
            return command(file, "--against", f"{write(self.MODEL)}:{model}", *FLAGS, *flags)

        return run

    def test_names_that_mean_nothing_are_bound_by_what_agrees(self, checked):
        ran = checked("a b p q", "b, a")
        assert ran.code == 0
        assert ran.result["binding"] == {"a": "right", "b": "left", "p": "output gap", "q": "output sum"}
        assert "output 'odd': not in the graph" in ran.out

    def test_map_sets_the_binding(self, checked):
        assert checked("a b p q", "b, a", "--map", "a=right,b=left", "--ignore", "odd").code == 0
        assert checked("a b p q", "b, a", "--map", "a=left,b=right", "--ignore", "odd").code == 1
        checked("a b p q", "b, a", "--map", "a=lift").assert_refused("--map names 'lift'")

    def test_swapped_names_are_diagnosed_as_that(self, checked):
        ran = checked("left right gap sum", "right, left")
        assert (ran.code, ran.result["blame"]["layer"], "left is really right" in ran.out) == (
            1,
            "names",
            True,
        )

    def test_a_factory_takes_literal_arguments(self, checked):
        assert checked("left right gap sum", "left, right", model="Net(power=3)").code == 1
        checked("left right gap sum", "left, right", model="Net(open('x'))").assert_refused("Python literals")


class TestSamples:
    MODEL = """
        class Net(torch.nn.Module):
            def forward(self, x):
                return x * 2 if x.shape[0] > 5 and (x[1:] > x[:-1]).all() else x + 1
        """

    @pytest.mark.parametrize(
        ("name", "save"),
        [
            ("any name.npy", np.save),
            ("s.npz", lambda path, x: np.savez(path, x=x)),
            ("s.pt", lambda path, x: torch.save({"x": torch.tensor(x)}, path)),
            ("s.safetensors", lambda path, x: safetensors.numpy.save_file({"x": x}, path)),
        ],
    )
    def test_a_sample_shows_what_no_draw_does_also_when_cropped(self, quick, write, tmp_path, name, save):
        save(tmp_path / name, np.arange(100.0))
        ran = quick(
            f"{write(self.MODEL)}:Net", "--input x=float32[n] --dim n=12..100", "--samples", tmp_path / name
        )
        assert (ran.result["counterexample"], ran.result["values"]) == ({"n": 12}, "the values of sample 0")

    def test_samples_alone_describe_the_inputs(self, quick, model_with, tmp_path):
        np.save(tmp_path / "x.npy", np.ones((70, 3)))
        ran = quick(model_with("x @ torch.ones(3)"), "", "--samples", tmp_path / "x.npy")
        assert (ran.code, "--input 'x=float32[batch,3]'" in ran.out, "real samples" in ran.out) == (
            0,
            True,
            True,
        )

    def test_one_that_fits_no_input_or_cannot_be_read_is_refused(self, command, graph, tmp_path):
        np.save(tmp_path / "s.npy", np.ones((2, 5, 3)))
        (tmp_path / "s.npz").write_text("no archive")
        command(graph(RIGHT), "--samples", tmp_path / "s.npy").assert_refused("fits no input", "[2, 5, 3]")
        command(graph(RIGHT), "--samples", tmp_path / "s.npz").assert_refused("cannot read the sample")


class TestProject:
    @pytest.fixture
    def project(self, graph, tmp_path, monkeypatch):
        graph(RIGHT, "right.onnx"), graph(ONE_TOKEN, "wrong.onnx"), (tmp_path / "inside").mkdir()
        monkeypatch.chdir(tmp_path / "inside")

        def write(more="", encoding="utf-8-sig"):
            (tmp_path / "pyproject.toml").write_text(
                "[tool.everyshape]\nshapes = 30\nno-diagnose = true\n"
                '[tool.everyshape.models.alone]\nmodel = "right.onnx"\n'
                f'[tool.everyshape.models.pair]\nmodel = "wrong.onnx"\nagainst = "right.onnx"\n{more}',
                encoding=encoding,
            )

        return write

    def test_every_model_is_checked_or_one_by_name(self, command, project):
        project()
        ran = command()
        assert (ran.code, [result["status"] for result in ran.results]) == (1, ["pass", "mismatch"])
        project("dim = { t = [1, 11] }")
        assert (command("pair").code, command("pair", "--dim", "t=1..12").code) == (0, 1)

    def test_an_unknown_key_or_model_is_refused(self, command, project):
        project("dims = { t = 3 }")
        command().assert_refused("model 'pair'", "unknown key 'dims'", "did you mean 'dim'")
        command("pear").assert_refused("no model 'pear'")

    @pytest.mark.parametrize("paths", ["", 'testpaths = ["inside"]'])
    def test_each_model_is_a_test_of_a_bare_pytest(self, project, tmp_path, paths):
        project(f'[tool.pytest.ini_options]\naddopts = "-p everyshape.pytest_plugin -v"\n{paths}', "utf-8")
        words = [sys.executable, "-m", "pytest"]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
        for text in ("pyproject.toml::alone PASSED", "pyproject.toml::pair FAILED", "MISMATCH"):
            assert text in done.stdout
