"""float16 and int8 graphs: their verdicts, and their repair. The truth is from ONNX's reference evaluator."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

pytestmark = pytest.mark.usefixtures("warm")

RNG = np.random.default_rng(0)
CONSTANTS = {
    "w": RNG.standard_normal((8, 8)).astype(np.float32) / 3,
    "columns": np.float32([500, 500, 500, 500, 0.02, 0.02, 0.02, 0.02]),
    "spoilt": np.float32([500, 500, 500, 500, 0.02, 0.02, 0.02, 0.024]),
    "big": np.float32(300),
    "tiny": np.float32(1e-5),
    "price": np.float32(5000),
    "half": np.float32(0.5),
    "nought": np.float32(0),
    "four": np.float32([4]),
    "zero": np.array([0]),
    "one": np.array([1]),
    "first": np.array(0),
    "ten": np.array([10]),
}
FEW = ["--shapes", 24, "--diagnose-time", 5]
QUICK = ["--shapes", 24, "--no-diagnose"]
ROWS = "(float[n,8] x) => (float[n,8] y) { %s }"
LABELS = "(float[n,8] x) => (int64[n] y) { h = MatMul(x, w)\ny = %s<axis=1, keepdims=0>(h) }"
KEPT_ROWS = (
    "(float[n,8] x) => (float[m,8] y) { h = MatMul(x, w)\ns = Gather<axis=1>(h, first)\nk = Greater(s, nought)\n"
    "r = Compress<axis=0>(h, k)\n%s }"
)
RANKED = (
    "(float[n,8] x) => (float[n,8] y, int64[n] i) { h = MatMul(x, w)\ns = Gather<axis=1>(h, first)\nk = Shape(s)\n"
    "v, i = TopK(s, k)\ny = Gather(h, i) }"
)
NORM = ROWS % "h = Mul(x, big)\nq = Mul(h, h)\nm = ReduceMean<axes=[1]>(q)\ns = Sqrt(m)\ny = Div(h, s)"
UNDERFLOW = ROWS % "h = Mul(x, tiny)\nq = Mul(h, tiny)\nm = Div(q, tiny)\ny = Div(m, tiny)"
PHASE = "(float[n] x) => (float[n] y) { a = Abs(x)\np = CumSum(a, first)\nq = Div(p, four)\ny = Sin(q) }"
PRICES = ROWS % "d = Sub(x, price)\ny = MatMul(d, w)"


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse(text):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(numpy_helper.from_array(v, n) for n, v in CONSTANTS.items() if n in used)
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return model


def pair(text, narrow_text=None, keep_io_types=True):
    """The words that hold a float16 graph to its float32 one."""
    onnx.save(parse(text), "full.onnx")
    onnx.save(convert_float_to_float16(parse(narrow_text or text), keep_io_types=keep_io_types), "half.onnx")
    return ["half.onnx", "--against", "full.onnx"]


def error_as_typed(path, right, **inputs):
    model = onnx.load(path)
    OnnxModel.graph_topological_sort(model.graph)
    with np.errstate(all="ignore"):
        got = ReferenceEvaluator(model).run(None, inputs)[0].astype(np.float64)
    return np.linalg.norm(got - right) / np.linalg.norm(right)


def full_answer(**inputs):
    return onnxruntime.InferenceSession("full.onnx").run(None, inputs)[0]


@pytest.mark.parametrize(
    "text",
    [
        LABELS % "ArgMax",
        KEPT_ROWS % "y = Identity(r)",
        RANKED,
        ROWS % "h = MatMul(x, w)\ny = Mul(h, columns)",
        ROWS % "h = MatMul(x, w)\nk = Greater(h, half)\ny = Where(k, h, nought)",
        ROWS % "h = MatMul(x, w)\nt = Mul(h, four)\ny = Softmax(t)",
    ],
    ids=["labels", "threshold", "ranked", "columns", "gate", "softmax"],
)
def test_a_sound_conversion_passes_at_far_sizes_too(command, text):
    ran = command(*pair(text), "--shapes", 90)
    assert (ran.code, ran.result["precision"]["kind"]) == (0, "float16")
    assert ran.result["reach"]["n"]["run"] > 500


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        (LABELS % "ArgMax", LABELS % "ArgMin", "the margin is too wide"),
        (KEPT_ROWS % "y = Identity(r)", KEPT_ROWS % "y = Slice(r, zero, ten, zero)", "has shape (10, 8)"),
        (
            ROWS % "h = MatMul(x, w)\ny = Mul(h, columns)",
            ROWS % "h = MatMul(x, w)\ny = Mul(h, spoilt)",
            "index 7 on axis 1",
        ),
        (
            "(float[n] x) => (float[m] y) { v = Abs(x)\ns = Shape(x)\nf = Cast<to=1>(s)\nq = Div(f, four)\n"
            "c = Ceil(q)\ne = Cast<to=7>(c)\ny = Slice(v, zero, e) }",
            "(float[n] x) => (float[m] y) { v = Abs(x)\ns = Shape(x)\nf = Cast<to=1>(s)\nq = Div(f, four)\n"
            "c = Floor(q)\ne = Cast<to=7>(c)\ny = Slice(v, zero, e) }",
            "has shape (0,)",
        ),
    ],
    ids=["labels", "count", "column", "length"],
)
def test_a_fault_does_not_hide_in_float16(command, right, wrong, words):
    ran = command(*pair(right, wrong), *QUICK)
    assert (ran.result["status"], words in ran.result["message"]) == ("mismatch", True)


def test_a_changed_node_is_not_blamed_on_rounding(command):
    ran = command(*pair(LABELS % "ArgMax", LABELS % "ArgMin"), *FEW)
    assert "node make_y is wrong even in float32" in ran.out


def test_labels_that_rounding_explains_one_by_one_must_still_mostly_agree(command):
    text = "(float[n,8] x) => (int64[n] y) { h = Add(x, price)\ny = ArgMax<axis=1, keepdims=0>(h) }"
    ran = command(*pair(text), *QUICK)
    assert (ran.result["status"], "over all shapes" in ran.result["message"]) == ("mismatch", True)


def test_an_output_that_no_narrow_node_leads_to_is_held_to_float32(command):
    def save(name, gain):
        model = parse(
            f"(float[n,8] x) => (float[n,8] a, float[n,8] b) {{ h = Cast<to={1 if name == 'full.onnx' else 10}>(x)\n"
            f"a = Cast<to=1>(h)\ng = Constant<value=float {{{gain}}}>()\nb = Mul(x, g) }}"
        )
        model.graph.initializer.append(numpy_helper.from_array(np.float16([1]), "unused"))
        onnx.save(model, name)
        return name

    assert command(save("right.onnx", "1.0"), "--against", save("full.onnx", "1.0"), *QUICK).code == 0
    ran = command(save("wrong.onnx", "1.001"), "--against", "full.onnx", *QUICK)
    assert ran.result["difference"]["output"] == "b"


@pytest.mark.parametrize(
    ("text", "note", "kept"),
    [
        (NORM, "node make_q overflows", ["make_q", "make_m", "make_s"]),
        (UNDERFLOW, "node make_q collapses", None),
    ],
    ids=["overflow", "collapse"],
)
def test_what_the_cpu_hides_is_found_named_and_repaired_without_torch(command, monkeypatch, text, note, kept):
    monkeypatch.setattr("everyshape.engine.workspace.Workspace.torch_of", None)
    ran = command(*pair(text), "--out", "fixed.onnx", *FEW, verb="fix")
    assert (ran.code, ran.result["status"], "ort-cpu hides this" in ran.out, note in ran.out) == (
        0,
        "mismatch",
        True,
        True,
    )
    x = RNG.standard_normal((300, 8), np.float32)
    right = full_answer(x=x)
    assert error_as_typed("half.onnx", right, x=x) > 0.5
    assert error_as_typed("fixed.onnx", right, x=x) < 0.01
    assert kept in (None, [node["name"] for node in ran.result["repair"]["narrow"]["kept"]])

    names = {"narrow": onnx.load("half.onnx"), "full": onnx.load("full.onnx")}
    exec(ran.result["repair"]["lines"], names)
    assert names["mixed"].graph.node == onnx.load("fixed.onnx").graph.node
    shown = subprocess.run(
        [sys.executable, Path(ran.result["reproducer"], "reproduce.py").expanduser()],
        capture_output=True,
        text=True,
    )
    assert (shown.returncode, "FAULT: " in shown.stderr) == (1, True)


def test_an_overflow_is_found_in_a_graph_alone(command):
    assert command(pair(NORM)[0], *QUICK).result["status"] == "mismatch"


def test_an_error_that_grows_with_a_size_is_followed_up_the_ladder(command):
    ran = command(*pair(PHASE), "--shapes", 60, "--no-diagnose")
    assert (ran.result["status"], ran.result["counterexample"]["n"] > 64) == ("mismatch", True)


def test_an_input_that_cannot_be_narrow_stays_float32_up_to_the_first_safe_node(command):
    prices = 5000 + 10 * RNG.standard_normal((6, 8), np.float32)
    np.save("prices.npy", prices)
    words = [*pair(PRICES, keep_io_types=False), "--samples", "prices.npy"]
    ran = command(*words, "--out", "fixed.onnx", *FEW, verb="fix")
    assert (
        ran.code,
        "the input x has values of up to 50" in ran.out,
        "made the input x float32" in ran.out,
    ) == (0, True, True)
    assert [node["name"] for node in ran.result["repair"]["narrow"]["kept"]] == ["make_d"]
    assert error_as_typed("fixed.onnx", full_answer(x=prices), x=prices) < 0.01


def test_a_fault_that_is_not_of_precision_needs_the_model(command):
    onnx.save(parse(ROWS % "y = Tanh(x)"), "full.onnx")
    onnx.save(parse(ROWS % "y = Sin(x)"), "other.onnx")
    command("other.onnx", "--against", "full.onnx", "--out", "fixed.onnx", verb="fix").assert_refused(
        "torch model"
    )


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = iter([{"x": RNG.random((64, 8), np.float32)} for _ in range(4)])

    def get_next(self):
        return next(self.left, None)


def quantised(text):
    onnx.save(parse(text), "full.onnx")
    quantization.quantize_static(
        "full.onnx", "int8.onnx", Calibration(), activation_type=quantization.QuantType.QUInt8
    )
    return ["int8.onnx", "--against", "full.onnx"]


def test_a_statically_quantised_graph_gets_the_values_that_it_was_calibrated_on(command):
    ran = command(*quantised(ROWS % "h = MatMul(x, w)\ny = Sigmoid(h)"), *QUICK)
    assert (ran.code, ran.result["precision"]["error"] < 0.05, ran.result["precision"]["batch_mates"]) == (
        0,
        True,
        0,
    )


@pytest.mark.parametrize("scores", ["s = Sigmoid(h)", "t = Sub(h, four)\nu = Sub(t, four)\ns = Sigmoid(u)"])
def test_scores_that_vanish_beside_boxes_are_found_and_repaired(command, scores):
    body = f"h = MatMul(x, w)\nb = Mul(h, big)\n{scores}\ny = Concat<axis=1>(b, s)"
    text = f"(float[n,8] x) => (float[n,16] y) {{ {body} }}"
    ran = command(*quantised(text), "--out", "fixed.onnx", *FEW, verb="fix")
    assert (ran.code, ran.result["status"], ran.result["blame"]["node"]) == (0, "mismatch", "Concat")
    x = RNG.random((100, 8), np.float32)
    faulty, fixed = (
        onnxruntime.InferenceSession(path).run(None, {"x": x})[0] for path in ("int8.onnx", "fixed.onnx")
    )
    assert not faulty[:, 8:].any()
    np.testing.assert_allclose(fixed[:, 8:], full_answer(x=x)[:, 8:], rtol=0.3)
    assert ran.result["repair"]["narrow"]["multiplications"] == 1


def test_a_repair_holds_beyond_the_declared_range(command):
    # The squares overflow at any size, and the running sum only after some 270 rows.
    body = "h = Mul(x, big)\nq = Mul(h, h)\na = Sqrt(q)\nc = CumSum(a, first)\ny = Div(c, big)"
    ran = command(*pair(ROWS % body), "--out", "fixed.onnx", "--dim", "n=1..20", *QUICK, verb="fix")
    x = RNG.standard_normal((3000, 8), np.float32)
    assert (ran.code, error_as_typed("fixed.onnx", full_answer(x=x), x=x) < 0.01) == (0, True)


def test_a_rows_dependence_on_its_batch_is_reported_and_is_no_finding(command):
    onnx.save(parse(ROWS % "y = MatMul(x, w)"), "full.onnx")
    quantization.quantize_dynamic("full.onnx", "int8.onnx", reduce_range=True)
    ran = command("int8.onnx", "--against", "full.onnx", *QUICK)
    assert (ran.code, 0 < ran.result["precision"]["batch_mates"] < 0.05) == (0, True)
    assert "with the other rows of its batch" in ran.out


SCRIPT = """
import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(8, 16)

    def forward(self, x):
        h = self.up(x) * {gain}
        square = h * h
        return h * square.mean(-1, keepdim=True).rsqrt() * {factor}

torch.onnx.export(Net(), (torch.randn(3, 8),), "full.onnx", dynamo=False, input_names=["x"], dynamic_axes={{"x": [0]}})
half = convert_float_to_float16(onnx.load("full.onnx"), keep_io_types=True)
onnx.helper.set_model_props(half, {{"made": "last"}})
onnx.save(half, "half.onnx")
"""


def test_an_export_fault_below_float16s_rounding_is_found_in_the_float32_graph(command, write):
    script = write(SCRIPT.format(gain=1, factor="(1 + len(x) * 1e-5)"))
    ran = command(script, "--only", "half", *FEW)
    assert (ran.result["status"], ran.result["file"], ran.result["blame"]["layer"]) == (
        "mismatch",
        "half.onnx",
        "capture",
    )


def test_a_script_gets_its_export_repaired_converted_again_and_mixed(command, write):
    script = write(SCRIPT.format(gain=900, factor="(1 + (len(x) > 5))"))
    ran = command(script, "--out", "fixed.onnx", "--dim", "batch=1..20", *FEW, verb="fix")
    repair, fixed = ran.result["repair"], onnx.load("fixed.onnx")
    assert (ran.code, "ran the script's later steps again" in repair["remedies"]) == (0, True)
    assert {node["operator"] for node in repair["narrow"]["kept"]} >= {"Mul", "ReduceMean"}
    assert (repair["narrow"]["weights"] > 0.8, repair["narrow"]["multiplications"]) == (True, 1)
    assert {entry.key: entry.value for entry in fixed.metadata_props} == {"made": "last"}
    assert sorted(path.name for path in Path().glob("*.onnx")) == ["fixed.onnx"]
    OnnxModel.graph_topological_sort(fixed.graph)
    for rows, size in [(4, 1), (9, 2)]:
        got = ReferenceEvaluator(fixed).run(None, {"x": RNG.standard_normal((rows, 8), np.float32)})[0]
        np.testing.assert_allclose(np.sqrt((got**2).mean(-1)), size, rtol=0.01)


def test_a_half_models_own_export_is_run_as_typed_too(command, write):
    """Eager's `std` adds up in float32, and its export squares in float16."""
    script = write(
        """
        class Net(torch.nn.Module):
            def forward(self, x):
                return (x * 400).std(-1)

        example, names = (torch.randn(3, 8).half(),), {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
        torch.onnx.export(Net(), example, "m.onnx", dynamo=False, **names)
        """
    )
    ran = command(script, "--out", "fixed.onnx", *FEW, verb="fix")
    assert (ran.code, ran.result["blame"]["node"], ran.result["blame"]["line"]) == (0, "Mul", 5)
    x = RNG.standard_normal((50, 8)).astype(np.float16)
    assert error_as_typed("fixed.onnx", 400 * x.astype(np.float64).std(-1, ddof=1), x=x) < 0.01
