"""Where a graph will really run: another onnxruntime, the browser's, LiteRT, and after the tools in between."""

import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest

from everyshape.stacks.build import ensure_built
from everyshape.stacks.catalog import find_runtime

pytestmark = pytest.mark.usefixtures("warm")

SEQUENCE = "--input x=float32[b,t,4] --dim b=1..2,t=1..12 --example b=2,t=7"
IMAGE = "--input x=float32[1,3,h,w] --dim h=4..9,w=4..9 --example h=8,w=6"
MODELS = """
class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(4, 5, bidirectional=True, batch_first=True)
        self.head = torch.nn.Linear(10, 3)

    def forward(self, x):
        return self.head(self.lstm(x)[0])

class Dense(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 3)

    def forward(self, x):
        return super().forward(x).tanh()

class Frozen(Dense):
    def forward(self, x):
        return super().forward(x) / int(x.shape[1])

class Convolve(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 5, 3, padding=1)

    def forward(self, x):
        return super().forward(x).relu()

class Offset(torch.nn.LayerNorm):
    def __init__(self):
        super().__init__(16)

    def forward(self, x):
        return super().forward(x.repeat(1, 1, 4) + torch.arange(16) / 4 + 200)

class OffsetAndFrozen(Offset):
    def forward(self, x):
        return super().forward(x) * (1 + int(x.shape[1]) / 1000)

class Angle(torch.nn.Module):
    def forward(self, x):
        return torch.atan2(x[..., 0], x[..., 1])

class Kinds(torch.nn.Module):
    def forward(self, x):
        return x.argmax(-1), x > 0, x.double().sum(), x[:, 1:1]
"""


@pytest.fixture
def models(write):
    return write(MODELS)


@pytest.fixture(scope="module")
def server():
    """The interpreter of a deployment: an old onnxruntime, with no torch and no everyshape."""
    stack = find_runtime("ort-cpu@1.16").stack
    with ensure_built(stack):
        yield stack.interpreter


@pytest.mark.parametrize("flag", ["--python", "--runtime-python"])
def test_a_named_interpreters_refusal_is_never_another_onnxruntimes_pass(command, models, server, flag):
    ran = command(f"{models}:Dense", *SEQUENCE.split(), "--exporter", "dynamo", "--opset", 18, flag, server)
    assert (ran.code, ran.result["stage"]) == (1, "load")
    assert ran.result["versions"]["runtime"] == "onnxruntime 1.16.3"
    assert "Unsupported model IR version: 10" in ran.result["message"]
    assert "loads once it declares `model.ir_version = 8`" in ran.out


def test_fix_says_at_once_that_the_opset_asked_for_does_not_load(command, models, server, tmp_path):
    flags = [*SEQUENCE.split(), "--exporter", "torchscript", "--opset", 20, "--runtime", "ort-cpu@1.16"]
    ran = command(f"{models}:Dense", *flags, "--out", tmp_path / "old.onnx", verb="fix")
    assert (ran.code, (tmp_path / "old.onnx").exists()) == (1, False)
    assert ran.result["repair"]["reason"] == "ort-cpu@1.16 does not load opset 20: give --opset 18"


def test_fix_hands_an_old_onnxruntime_a_file_that_it_loads(command, models, server, tmp_path):
    flags = [*SEQUENCE.split(), "--exporter", "dynamo", "--runtime", "ort-cpu@1.16"]
    ran = command(f"{models}:Dense", *flags, "--out", tmp_path / "old.onnx", verb="fix")
    assert (ran.code, ran.result["opset"], ran.result["repair"]["remedies"][0]) == (0, 20, "used opset 18")
    load = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1], providers=['CPUExecutionProvider'])"
    assert subprocess.run([server, "-c", load, tmp_path / "old.onnx"]).returncode == 0


def test_an_interpreter_without_the_runtime_is_refused(quick, models, tmp_path):
    venv.create(tmp_path / "bare")
    quick(f"{models}:Dense", SEQUENCE, "--runtime-python", tmp_path / "bare").assert_refused(
        "has no onnxruntime"
    )


@pytest.mark.slow
def test_a_fault_is_blamed_on_the_tool_that_brought_it_and_its_reproducer_runs_that_tool(command, models):
    tools = ["--after", "onnxscript", "--after", "onnxsim", "--after", "onnxslim"]
    ran = command(f"{models}:Tagger", *SEQUENCE.split(), "--exporter", "dynamo", *tools, "--shapes", 30)
    assert (ran.code, ran.result["after"]) == (1, ["onnxscript", "onnxsim", "onnxslim"])
    assert (ran.result["blame"]["step"], ran.result["condition"]) == ("onnxsim", "t != 7")
    assert command(*ran.replay).result["status"] == ran.result["status"]
    assert "onnxsim.simplify" in Path(ran.result["reproducer"], "reproduce.py").read_text()


@pytest.mark.slow
def test_a_fault_of_the_export_is_not_blamed_on_a_tool(command, models):
    flags = [*SEQUENCE.split(), "--exporter", "torchscript", "--after", "onnxscript", "--shapes", 30]
    ran = command(f"{models}:Frozen", *flags)
    assert (ran.result["blame"]["layer"], ran.result["blame"].get("step")) == ("capture", None)
    done = subprocess.run([sys.executable, f"{ran.result['reproducer']}/reproduce.py"], capture_output=True)
    assert (done.returncode, b"FAULT" in done.stderr) == (1, True)


def test_a_crash_on_a_halved_lstm_costs_its_own_cell(quick, models):
    ran = quick(f"{models}:Tagger", SEQUENCE, "--runtime", "fp16+ort-cpu,ort-cpu")
    halved, plain = sorted(ran.results, key=lambda result: not result["after"])
    assert (halved["stage"], halved["message"]) == ("load", "ort-cpu crashed with SIGSEGV")
    assert plain["status"] == "pass"


@pytest.mark.parametrize(("tool", "kind"), [("fp16", "float16"), ("int8", "int8")])
def test_a_narrowed_graph_is_judged_at_its_own_precision_and_a_fault_still_shows(quick, models, tool, kind):
    right = quick(f"{models}:Dense", SEQUENCE, "--after", tool).result
    assert (right["status"], right["precision"]["kind"]) == ("pass", kind)
    assert quick(f"{models}:Frozen", SEQUENCE, "--after", tool).result["status"] == "mismatch"


def test_a_fault_at_special_values_does_not_vanish_in_float16(quick, models):
    assert quick(f"{models}:Angle", SEQUENCE, "--after", "fp16").result["status"] == "mismatch"


def test_an_old_layer_norms_rounding_is_a_note_and_hides_no_fault(quick, models):
    flags = f"{SEQUENCE} --runtime ort-cpu@1.16 --opset 17"
    right = quick(f"{models}:Offset", flags).result
    assert (right["status"], "variance in one pass" in right["notes"][0]) == ("pass", True)
    assert quick(f"{models}:OffsetAndFrozen", flags).result["status"] == "mismatch"


@pytest.mark.slow
def test_an_old_layer_norm_may_drift_over_equal_values(command):
    case = "normalization/layer_norm_over_dynamic_axes"
    assert command(case, "--runtime", "ort-cpu@1.20", "--exporter", "dynamo", verb="run").code == 0


def test_the_graph_that_is_saved_is_the_one_after_the_tools(quick, models, tmp_path):
    assert quick(f"{models}:Dense", SEQUENCE, "--after", "fp16", "--save", tmp_path / "half.onnx").code == 0
    weights = onnx.load(tmp_path / "half.onnx").graph.initializer
    assert {onnx.numpy_helper.to_array(each).dtype for each in weights} == {np.dtype("float16")}


@pytest.mark.parametrize(
    ("flags", "cause"), [("--after onnxslimm", "onnxslim"), ("--runtime fp16", "write --after fp16")]
)
def test_a_tool_that_is_misnamed_is_refused(quick, models, flags, cause):
    quick(f"{models}:Dense", f"{SEQUENCE} {flags}").assert_refused(cause)


def test_the_browsers_runtime_without_node_says_what_to_install(quick, models, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    ran = quick(f"{models}:Dense", SEQUENCE, "--runtime", "ort-web")
    assert (ran.code, ran.result["status"]) == (3, "skip")
    assert "install Node.js" in ran.result["message"]


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["ort-web", "litert", "ort-transformers+ort-cpu"])
def test_another_target_passes_a_right_graph_and_shows_a_wrong_one(quick, models, runtime):
    assert quick(f"{models}:Dense", SEQUENCE, "--runtime", runtime).result["status"] == "pass"
    assert quick(f"{models}:Frozen", SEQUENCE, "--runtime", runtime).result["status"] == "mismatch"


@pytest.mark.slow
def test_every_kind_of_output_comes_back_from_node(quick, models):
    assert quick(f"{models}:Kinds", SEQUENCE, "--runtime", "ort-web").result["status"] == "pass"


@pytest.mark.slow
def test_literts_layout_is_a_note_and_no_fault(quick, models):
    found = quick(f"{models}:Convolve", IMAGE, "--runtime", "litert").result
    assert found["status"] == "pass"
    assert "transpose it by (0, 3, 1, 2)" in found["notes"][0]


@pytest.mark.slow
def test_one_refusal_that_hides_two_more_is_repaired(command, write, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = write("""
        model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh()).eval()
        torch.onnx.export(model, (torch.ones(2, 4),), "m.onnx", output_names=["linear"], dynamic_shapes=[{0: "rows"}])
    """)
    assert command(script, "--runtime", "ort-cpu@1.16", "--out", "old.onnx", verb="fix").code == 0
    graph = onnx.load("old.onnx")
    assert (graph.ir_version, graph.opset_import[0].version, graph.graph.output[0].name) == (8, 18, "linear")
    assert graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "rows"
