"""Every export and every file of a script is a result, and is held to the model that it was made from."""

import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import torch

SCRIPTS = Path(__file__).with_name("scripts")
FEW = ["--shapes", 12, "--no-diagnose"]
SHORT = """
class Short(torch.nn.Module):
    def forward(self, x):
        return x.sum(1) if x.shape[1] > 4 else x.mean(1)

x = torch.randn(2, 8)
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def verdicts(ran):
    return {result["case"].partition(".py: ")[2]: result["status"] for result in ran.results}


@pytest.fixture
def saved_trace(tmp_path):
    torch.jit.trace(torch.nn.Softplus(), torch.randn(2, 8)).save(tmp_path / "model.jit")
    return tmp_path / "model.jit"


@pytest.mark.filterwarnings("ignore")
def test_each_export_and_each_file_is_a_result(command, saved_trace, tmp_path):
    ran = command(SCRIPTS / "every_way.py", *FEW, "--junit", "junit.xml", "--", saved_trace)
    assert verdicts(ran) == {
        "export 1 (swallowed.onnx)": "fail",
        "second_try.onnx": "pass",
        "wrong_utils.onnx": "mismatch",
        "private.onnx": "pass",
        "copied.onnx": "pass",
        "wrong_loaded_trace.onnx": "mismatch",
        "foreign_trace.onnx": "pass",
        "class_attributes.onnx": "pass",
        "elsewhere/by_child.onnx": "inconclusive",
        "of_child.onnx": "inconclusive",
        "namesake.onnx": "pass",
        "wrong_damaged.onnx": "fail",
    }
    by_file = {result["file"]: result for result in ran.results}
    assert "special_erfcx" in by_file[None]["message"]
    assert "first tried a torchscript export" in by_file["second_try.onnx"]["notes"][0]
    assert by_file["foreign_trace.onnx"]["reference"] == "the TorchScript module"
    assert "foreign_trace.onnx: agrees with the TorchScript module" in ran.out
    assert by_file["elsewhere/by_child.onnx"]["shapes"]["run"] > 1
    assert (ran.code, ran.out.splitlines()[-1]) == (1, "12 checked: 6 pass, 4 go wrong, 2 without a verdict")
    assert 'tests="12" failures="4" errors="2"' in (tmp_path / "junit.xml").read_text()


def test_a_file_without_a_model_fails_the_pytest_item_and_so_does_a_runtime_that_cannot_run(write, tmp_path):
    code = 'import onnx\nonnx.save(onnx.parser.parse_model("""{}"""), "alone.onnx")'
    graph = '<ir_version: 8, opset_import: ["" : 17]> g (float[n] a) => (float[n] b) { b = Neg(a) }'
    write(code.format(graph), "export.py", header="")
    models = '[tool.everyshape.models]\nscript.model = "export.py"\nunusable.model = "alone.onnx"\n'
    write(models + 'unusable.custom-ops = "export.py"', "pyproject.toml", header="")
    words = [sys.executable, "-m", "pytest", "-p", "everyshape.pytest_plugin", "pyproject.toml"]
    printed = subprocess.run(words, capture_output=True, text=True).stdout
    assert "2 failed" in printed
    assert "INCONCLUSIVE" in printed
    assert "NOT RUN" in printed


def test_a_script_that_ends_in_its_export_is_a_finding(command, write):
    code = """
    class Net(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.eigvalsh(x @ x.T)

    torch.onnx.export(Net(), (torch.randn(2, 3),), "net.onnx", dynamo=False)
    """
    ran = command(write(code, "export.py"), "--shapes", 4)
    assert (ran.code, ran.result["status"], ran.result["stage"]) == (1, "fail", "export")
    done = subprocess.run(
        [sys.executable, Path(ran.result["reproducer"], "reproduce.py")], capture_output=True
    )
    assert (done.returncode, b"linalg_eigvalsh" in done.stderr) == (1, True)


@pytest.mark.filterwarnings("ignore")
def test_a_graph_is_held_to_a_saved_torchscript_module(command, saved_trace):
    options = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {1: "t"}}}
    torch.onnx.export(torch.nn.Softplus(), (torch.randn(2, 8),), "right.onnx", **options)
    torch.onnx.export(torch.nn.Softplus(2), (torch.randn(2, 8),), "wrong.onnx", **options)
    right = command("right.onnx", "--against", saved_trace, *FEW)
    wrong = command("wrong.onnx", "--against", saved_trace, "--shapes", 4)
    assert (right.code, wrong.code, right.result["reference"]) == (0, 1, "the TorchScript module")
    done = subprocess.run(
        [sys.executable, Path(wrong.result["reproducer"], "reproduce.py")], capture_output=True
    )
    assert b"FAULT" in done.stderr, done.stderr


def test_a_library_of_custom_operators_can_be_named(command):
    import onnxruntime_extensions

    text = """<ir_version: 8, opset_import: ["" : 17, "ai.onnx.contrib" : 1]>
    g (float[n, 2] x) => (float[n, 2] y) { minus, plus = ai.onnx.contrib.NegPos(x)  y = Add(minus, plus) }"""
    onnx.save(onnx.parser.parse_model(text), "custom.onnx")
    assert command("custom.onnx", *FEW).result["stage"] == "load"
    assert command("custom.onnx", *FEW, "--custom-ops", onnxruntime_extensions.get_library_path()).code == 0
    command("custom.onnx", "--custom-ops", "none.so").assert_refused("there is no file", "none.so")


def test_a_flag_with_its_default_value_counts_as_given(command, write, model_with):
    model = model_with("x * 2")
    table = f"[tool.everyshape.models.m]\nmodel = {model!r}\ninput = 'x=float32[n]'\ndim = 'n=1..3'\n"
    write(table + "exporter = 'torchscript'\nvalues = 'no such class'", "pyproject.toml", header="")
    assert command("m", "--values", "ordinary").code == 0


def test_programs_that_are_captured_together_keep_their_own_models(command, write):
    code = """
    models = {name: torch.nn.Linear(8, 4).eval() for name in ("first", "second")} | {"wrong": Short()}
    shapes = ({0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO},)
    programs = {name: torch.export.export(model, (x,), dynamic_shapes=shapes) for name, model in models.items()}
    torch.export.save(programs["wrong"], "wrong.pt2")
    programs["wrong"] = torch.export.load("wrong.pt2")
    for name, program in programs.items():
        torch.onnx.export(program.run_decompositions(), f=f"{name}.onnx")

    class Exportable(torch.onnx.ExportableModule, Short):
        def example_arguments(self):
            return (x,), None

        def dynamic_shapes(self):
            return shapes

    Exportable().to_onnx().save("wrong_exportable.onnx")
    """
    ran = command(write(SHORT.replace("\n", "\n    ") + code, "export.py"), *FEW)
    assert verdicts(ran) == {
        "first.onnx": "pass",
        "second.onnx": "pass",
        "wrong.onnx": "mismatch",
        "wrong_exportable.onnx": "mismatch",
    }


@pytest.mark.slow
def test_a_loaded_program_is_named_as_the_reference(command, write):
    shapes = ({0: torch.export.Dim("n")},)
    torch.export.save(
        torch.export.export(torch.nn.Linear(3, 2), (torch.ones(2, 3),), dynamic_shapes=shapes), "p.pt2"
    )
    script = write("torch.onnx.export(torch.export.load('p.pt2'), f='p.onnx')", "export.py")
    for ran in (command(script, *FEW), command("p.onnx", "--against", "p.pt2", *FEW)):
        assert (ran.code, ran.result["reference"]) == (0, "the captured program")
        assert ran.result["shapes"]["run"] > 1
        assert "the atlas has other calls" not in "".join(ran.result["notes"])


@pytest.mark.slow
def test_the_exporters_of_transformers_are_captured(command, write):
    code = """
    import transformers
    from transformers.exporters.exporter_onnx import OnnxConfig, OnnxExporter
    from transformers.integrations.executorch import Seq2SeqLMEncoderExportableModule

    sizes = dict(vocab_size=50, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
    model, ids = transformers.BertModel(transformers.BertConfig(**sizes)).eval(), torch.randint(50, (2, 7))
    OnnxExporter().export(model, {"input_ids": ids}, OnnxConfig(dynamic=True)).save_pretrained("bert")
    shapes = {"input_ids": {1: torch.export.Dim("t", max=64)}}
    program = torch.export.export(Seq2SeqLMEncoderExportableModule(model), (ids,), dynamic_shapes=shapes)
    torch.onnx.export(program, f="encoder.onnx")
    """
    ran = command(write(code, "export.py"), *FEW)
    assert verdicts(ran) == {"bert/model.onnx": "pass", "encoder.onnx": "pass"}
    assert all(result["shapes"]["run"] > 5 and not result["reference"] for result in ran.results)


@pytest.mark.slow
def test_dynamo_export_and_the_torch_onnx_package_are_captured(command, write, tmp_path):
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--target",
        tmp_path / "site-packages",
    ]
    subprocess.run([*pip, "torch-onnx==0.1.25"], check=True)
    code = """
    options = torch.onnx.ExportOptions(dynamic_shapes=True)
    torch.onnx.dynamo_export(Short(), x, export_options=options).save("wrong_dynamo_export.onnx")

    class Right(torch.nn.Module):
        def forward(self, x):
            return x.tanh()

    torch.onnx.dynamo_export(Right(), x, export_options=options).save("dynamo_export.onnx")

    # The package was written for torch 2.5, whose method took this keyword.
    decompose = torch.export.ExportedProgram.run_decompositions
    torch.export.ExportedProgram.run_decompositions = lambda *args, _preserve_ops=(): decompose(*args)

    import sys
    sys.path.append("site-packages")
    import torch_onnx

    shapes = ({1: torch.export.Dim("t")},)
    torch_onnx.export(torch.nn.ReLU(), (x,), dynamic_shapes=shapes).save("package.onnx")
    torch_onnx.patch_torch()
    torch.onnx.export(torch.nn.Sigmoid(), (x,), "patched.onnx", dynamic_shapes=shapes)
    """
    ran = command(write(SHORT.replace("\n", "\n    ") + code, "export.py"), *FEW, "--torch", "2.6")
    assert verdicts(ran) == {
        "wrong_dynamo_export.onnx": "mismatch",
        "dynamo_export.onnx": "pass",
        "package.onnx": "pass",
        "patched.onnx": "pass",
    }
    assert all(result["shapes"]["run"] > 5 for result in ran.results)
