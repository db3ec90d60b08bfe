"""`fix`. Each file that it writes is held to eager by a plain loop over every shape."""

import itertools
import re
import runpy
import shlex
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import everyshape
from everyshape.stacks.catalog import STACKS

pytestmark = [pytest.mark.usefixtures("warm"), pytest.mark.filterwarnings("ignore")]

REGISTRY = Path(__file__).parents[2] / "cases"
FLAGS = "--input x=float32[batch,t,16] --dim batch=1..3,t=1..12 --example batch=2,t=8 --exporter torchscript"
SHAPES = list(itertools.product(range(1, 4), range(1, 13)))
NET = """
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(16, 16)

    def harmless(self, x):
        return x.roll(1, 2)

    def forward(self, x):
        x = self.layer(self.harmless(x))
{}
"""
TWO_FAULTS = """
x = torch.roll(x, 5, 1)
return x / len(x)
"""
SCRIPT = """
torch.onnx.export(
    Net().eval(), (torch.randn(2, 8, 16),), "shipped.onnx", input_names=["frames"], output_names=["scores"],
    dynamic_axes={"frames": {0: "batch", 1: "t"}}, opset_version=14, dynamo=False,
)
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def net(write):
    """The file of a linear layer that these lines follow."""
    return lambda lines: write(NET.format(textwrap.indent(textwrap.dedent(lines).strip(), " " * 8)))


@pytest.fixture
def fix(command):
    def run(model, flags=FLAGS, out="fixed.onnx"):
        return command(model, "--out", out, "--shapes", 60, *shlex.split(flags), verb="fix")

    return run


def build(file):
    return runpy.run_path(str(file))["Net"]().eval()


def outcomes(graph, file, shapes=SHAPES):
    """By shape: "right", "wrong", or the error."""
    model, session, found = build(file), onnxruntime.InferenceSession(str(graph)), {}
    for shape in shapes:
        x = torch.randn(*shape, 16, generator=torch.Generator().manual_seed(1))
        expected = model(x).detach().numpy()
        try:
            (got,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
        except Exception as error:
            found[shape] = str(error)
        else:
            is_right = got.shape == expected.shape and np.allclose(got, expected, atol=1e-5)
            found[shape] = "right" if is_right else "wrong"
    return found


def assert_right(graph, file, shapes=SHAPES):
    assert set(outcomes(graph, file, shapes).values()) == {"right"}


def test_two_faults_get_a_remedy_each_at_their_lines_and_the_lines_shown_do_the_same(fix, net):
    file = net(TWO_FAULTS)
    source = file.read_text()
    ran = fix(f"{file}:Net")
    repair = ran.result["repair"]
    assert (ran.code, ran.result["status"], repair["status"]) == (0, "mismatch", "repaired")
    assert repair["remedies"] == [
        "kept len() symbolic at model.py:15",
        "swapped roll for a workaround at model.py:14",
    ]
    assert (repair["verified"]["seed"], repair["verified"]["shapes"]["exhaustive"]) == (1, True)
    assert re.search(r"time .* times the faulty graph's\n +size .* times the faulty graph's", ran.out)
    assert file.read_text() == source
    assert_right("fixed.onnx", file)

    shown = textwrap.dedent(ran.out.partition("your own export script:")[2])
    exec(
        shown, {"torch": torch, "model": build(file), "example": (torch.randn(2, 8, 16),), "path": "own.onnx"}
    )
    assert_right("own.onnx", file)


def test_dynamo_gets_a_translation_of_floor_division(fix, net):
    file = net("return torch.nn.functional.pad(x, (0, 0, 0, -(-x.shape[1] // 3) * 3 - x.shape[1]))")
    ran = fix(f"{file}:Net", FLAGS.replace("torchscript", "dynamo"))
    assert ran.result["repair"]["remedies"] == ["translated // on sizes so that it rounds down"]
    assert_right("fixed.onnx", file)


def test_each_side_of_a_branch_is_exported_and_they_share_the_weights(fix, net):
    file = net("return x.cumsum(1)[:, 1:] if x.shape[1] % 3 == 2 else self.layer(x.tanh())")
    assert fix(f"{file}:Net").code == 0
    assert_right("fixed.onnx", file, [*SHAPES, (5, 20), (5, 21)])
    graph = onnx.load("fixed.onnx").graph
    assert [node.op_type for node in graph.node].count("If") == 1
    assert [list(weight.dims) for weight in graph.initializer].count([16, 16]) == 1


def test_groups_that_follow_the_batch_need_no_regions(fix, net):
    file = net("return torch.conv1d(x.reshape(1, -1, 16), x[..., :3], groups=x.shape[0])")
    ran = fix(f"{file}:Net")
    assert ran.result["repair"]["remedies"] == ["swapped grouped_conv for a workaround at model.py:14"]
    assert_right("fixed.onnx", file, [*SHAPES, (9, 4)])


@pytest.mark.slow
def test_a_frozen_difference_is_guarded_without_a_diagnosis(fix, net):
    file = net("return x * float(str(int(x.shape[1] - x.shape[0])))")
    assert fix(f"{file}:Net", f"{FLAGS} --no-diagnose").result["repair"]["status"] == "guarded"
    for (batch, t), outcome in outcomes("fixed.onnx", file).items():
        assert outcome == "right" if t - batch == 6 else "this graph is right only where" in outcome


def test_a_graph_that_is_wrong_beyond_the_declared_range_raises_there_and_is_repaired(fix, net):
    file = net("return x.roll(5, 1) * float(str(max(int(x.shape[1]), 100)))")
    ran = fix(f"{file}:Net")
    assert (ran.code, ran.result["repair"]["status"], ran.result["repair"]["guard"]) == (
        0,
        "repaired",
        "t <= 12",
    )
    assert_right("fixed.onnx", file, [*SHAPES, (70, 3)])
    assert "right only where t <= 12" in outcomes("fixed.onnx", file, [(2, 101)])[2, 101]


def test_what_cannot_be_repaired_raises_wherever_it_would_be_wrong(fix, net):
    file = net("return x * float(str(int(x.shape[1])))")
    ran = fix(
        f"{file}:Net", FLAGS.replace("batch=1..3,t=1..12", "batch=2,t=1..50").replace("batch=2,t=8", "t=8")
    )
    assert (ran.code, ran.result["repair"]["status"]) == (1, "guarded")
    for (_, t), outcome in outcomes("fixed.onnx", file, [(2, t) for t in range(1, 51)]).items():
        assert outcome == "right" if t == 8 else "this graph is right only where t == 8" in outcome


def test_outputs_that_the_script_left_unnamed_keep_the_names_that_they_got(fix, net, write):
    file = net("return x / len(x)")
    script = write(file.read_text() + SCRIPT.replace(' output_names=["scores"],', ""), "export.py")
    assert fix(script, "--no-diagnose").result["repair"]["remedies"] == [
        "kept len() symbolic at export.py:15"
    ]
    runpy.run_path(str(script))
    names = [onnx.load(path).graph.output[0].name for path in ("shipped.onnx", "fixed.onnx")]
    assert names[0] == names[1]


def test_a_branch_on_values_becomes_an_if(fix, net):
    file = net("return x.flip(2) if x.sum() > 0 else x * 2")
    ran = fix(f"{file}:Net")
    assert ran.result["repair"]["remedies"] == [
        "put both sides of a branch into the graph, as an If at model.py:14"
    ]
    assert_right("fixed.onnx", file)


def test_a_fault_of_values_that_no_graph_can_hold_writes_nothing_and_says_why(fix, net, tmp_path):
    (tmp_path / "fixed.onnx").write_text("an earlier file")
    ran = fix(f"{net('return x.flip(2) if x.detach().numpy().sum() > 0 else x * 2')}:Net")
    assert (ran.code, ran.result["repair"]["status"]) == (1, "none")
    assert "depends on the inputs' values" in ran.out
    assert (tmp_path / "fixed.onnx").read_text() == "an earlier file"


def test_a_model_with_no_fault_is_exported_as_it_is(fix, net):
    ran = fix(f"{(file := net('return x'))}:Net")
    assert (ran.code, ran.result["repair"]["status"], ran.result["repair"]["remedies"]) == (
        0,
        "unchanged",
        [],
    )
    assert_right("fixed.onnx", file)


def test_no_time_writes_no_file(fix, net, tmp_path):
    ran = fix(f"{net(TWO_FAULTS)}:Net", f"{FLAGS} --budget 0.001s")
    assert ran.code == 4
    assert "raise --budget" in ran.out
    assert not (tmp_path / "fixed.onnx").exists()


class TestUsersOwnExport:
    @staticmethod
    def assert_is_as_shipped(file):
        graph = onnx.load("fixed.onnx")
        names = [value.name for value in [*graph.graph.input, *graph.graph.output]]
        assert (names, graph.opset_import[0].version) == (["frames", "scores"], 14)
        assert_right("fixed.onnx", file)

    def test_check_gives_the_command_and_it_keeps_the_scripts_names_opset_and_exporter(
        self, command, net, write
    ):
        file = net(TWO_FAULTS)
        write(SCRIPT, "export.py", header="import torch\nfrom model import Net\n")
        checked = command("export.py", "--shapes", 30, "--dim", "batch=1..3,t=1..12", "--no-diagnose")
        *words, out = shlex.split(re.search(r"everyshape fix (.*)", checked.out)[1])
        ran = command(*words, "fixed.onnx", verb="fix")
        assert (words[-1], out.endswith(".onnx"), ran.code) == ("--out", True, 0)
        assert "torchscript@14" in ran.result["repair"]["verified"]["target"]
        self.assert_is_as_shipped(file)

        own = compile(SCRIPT, "export.py", "exec")
        names = {"torch": torch, "Net": type(build(file))}
        exec(ran.result["repair"]["lines"], {"your_export": lambda: exec(own, names)})
        assert_right("shipped.onnx", file)

    @pytest.mark.slow
    def test_a_file_is_made_anew_under_its_names(self, fix, net):
        file = net(TWO_FAULTS)
        exec(SCRIPT, {"torch": torch, "Net": type(build(file))})
        flags = f"--against {file}:Net --dim batch=1..3,t=1..12"
        fix("shipped.onnx", flags, out="shipped.onnx").assert_refused("a file that is being checked")
        fix("shipped.onnx", "").assert_refused("needs the torch model", "--against")
        assert fix("shipped.onnx", flags).code == 0
        self.assert_is_as_shipped(file)

    def test_a_script_whose_export_raises_is_repaired(self, fix, net, write):
        file = net("return x.unfold(1, 1, 2).sum(3)")
        write(SCRIPT, "export.py", header="import torch\nfrom model import Net\n")
        assert fix("export.py", "--dim batch=1..3,t=1..12").code == 0
        self.assert_is_as_shipped(file)

    @pytest.mark.slow
    def test_a_live_model_takes_the_exporters_own_arguments(self, net):
        class Live(torch.nn.Module):
            def forward(self, x):
                return torch.roll(x, 5, 1)

        report = everyshape.fix(
            Live(),
            args=(torch.randn(2, 8, 16),),
            input_names=["x"],
            dynamic_axes={"x": {1: "t"}},
            dynamo=False,
            shapes=30,
            out="fixed.onnx",
        )
        assert report.passed
        assert "REPAIRED  wrote fixed.onnx" in repr(report)
        x = torch.randn(2, 3, 16)
        got = onnxruntime.InferenceSession("fixed.onnx").run(None, {"x": x.numpy()})
        np.testing.assert_array_equal(got[0], Live()(x))


@pytest.mark.parametrize(
    ("out", "more", "cause"),
    [
        ("model.py", "", "ends in .onnx"),
        ("model.py/fixed.onnx", "", "model.py"),
        ("fixed.onnx", "--opset 13 --opset 17", "fix writes one graph"),
    ],
)
def test_bad_input_is_refused_with_its_cause(fix, net, out, more, cause):
    fix(f"{net('return x')}:Net", f"{FLAGS} {more}", out).assert_refused(cause)


ON_TENSORFLOW = """
import sys, numpy, onnx, onnx_tf.backend
converted = onnx_tf.backend.prepare(onnx.load("fixed.onnx"))
for name in sys.argv[1:]:
    numpy.save(name, converted.run(numpy.load(name))[0])
"""


@pytest.mark.slow
def test_regions_and_guards_are_converted_by_onnx_tf(fix, net):
    flags = "--input x=float32[batch,4,16] --dim batch=1..4 --example batch=2 --exporter torchscript"
    flags += " --opset 12 --runtime onnx-tf"
    file = net("return x.squeeze().transpose(0, 1).flatten()")
    assert fix(f"{file}:Net", flags).code == 0
    inputs = {f"{batch}.npy": torch.randn(batch, 4, 16) for batch in range(1, 5)}
    for name, x in inputs.items():
        np.save(name, x.numpy())
    subprocess.run([STACKS["onnx-tf"].interpreter, "-c", ON_TENSORFLOW, *inputs], check=True)
    for name, x in inputs.items():
        np.testing.assert_allclose(np.load(name), build(file)(x).detach(), atol=1e-5)

    file = net("return x * float(str(int(x.shape[0])))")
    ran = fix(f"{file}:Net", flags.replace("1..4", "1..60"), "guarded.onnx")
    assert ran.result["repair"]["status"] == "guarded"
    assert "right_only_where_batch_is_2" in outcomes("guarded.onnx", file, [(3, 4)])[3, 4]


@pytest.mark.slow
def test_a_graph_that_does_not_load_has_no_time_to_compare_with(fix):
    model = f"{REGISTRY}/signal/istft.py:Synthesize"
    inputs = "--input real=float32[2,9,t] --input imaginary=float32[2,9,t] --dim t=2..6"
    ran = fix(model, f"{inputs} --exporter dynamo --opset 18 --no-diagnose")
    cost = ran.result["repair"]["cost"]
    assert (ran.code, ran.result["stage"], cost["seconds_before"]) == (0, "load", None)
    assert cost["seconds"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "axes", ['dynamic_shapes={"x": {0: "b", 1: "t"}}', 'dynamic_axes={"roll": {0: "b", 1: "t"}}']
)
def test_names_that_dynamo_also_gives_to_inner_values_are_kept(fix, net, write, axes):
    model = net("return x.tanh()")
    call = f'(torch.randn(2, 8, 16),), "shipped.onnx", input_names=["roll"], output_names=["linear"], {axes}'
    script = write(f"from model import Net\ntorch.onnx.export(Net().eval(), {call})", "export.py")
    ran = fix(script, "--dim b=1..3,t=1..12")
    assert "Duplicate definition of name" in ran.result["message"]
    assert "remedies.NameLast()" in ran.out
    graph = onnx.load("fixed.onnx").graph
    assert [value.name for value in [*graph.input, *graph.output]] == ["roll", "linear"]
    assert_right("fixed.onnx", model)


@pytest.mark.slow
@pytest.mark.parametrize(
    "runtime",
    ["ort-cpu", "ort-cpu@1.16", "ort-openvino", "ort-web", "openvino", "litert", "onnx-reference", "opencv"],
)
def test_a_guard_raises_on_each_runtime(fix, command, net, runtime):
    model = f"{net('return x * float(str(max(int(x.shape[1]), 8)))')}:Net"
    flags = f"{FLAGS.replace('1..12', '1..40')} --no-diagnose --runtime {runtime}"
    assert fix(model, flags).result["repair"]["guard"].startswith("t <= 8")
    inputs = ["--input", "x=float32[batch,t,16]", "--dim", "batch=1..3,t=1..12"]
    found = command("fixed.onnx", "--against", model, *inputs, "--runtime", runtime, "--no-diagnose").result
    assert (found["status"], found["stage"], found["counterexample"]["t"]) == ("fail", "run", 9)
    assert found["shapes"]["failed"] == 12
    assert {each["status"] for each in found["other_failures"]} <= {"fail"}
    assert "crash" not in found["message"]
