"""A script's side effects: `check` keeps what it overwrote, and `fix` changes nothing but `--out`."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

NET = """
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(32, 16)

    def forward(self, x, gain):
        y = self.fc(x).sum(1) / len(x[0]) * gain
        return y, y.argmax(-1)

def export(file):
    torch.manual_seed(0)
    torch.onnx.export(
        Net().eval(), (torch.randn(2, 6, 32), torch.ones(1)), file, dynamo=False, input_names=["x", "gain"],
        output_names=["y", "label"], dynamic_axes={"x": {0: "batch", 1: "n"}, "y": [0], "label": [0]},
    )
"""
BUSY = """
import os, pathlib, shutil, subprocess, sys, time
import onnx

export("model.onnx")
onnx.save(onnx.load("model.onnx"), "model.onnx", save_as_external_data=True, location="weights.bin")
torch.save({"step": torch.ones(1)}, "checkpoints/last.pt")
pathlib.Path("labels.txt").write_text("new")
with open("export.log", "a") as log:
    log.write("again")
os.remove("stale.txt")
shutil.rmtree("build")
os.makedirs("build/deep")
pathlib.Path("build/deep/new.txt").write_text("new")
os.rename("notes.txt", "notes.bak")
subprocess.run([sys.executable, "-c", "open('by_child.txt', 'w').write('new'); open('new_by_child.txt', 'w')"])
"""


def old_graph(path, location):
    weight = onnx.numpy_helper.from_array(np.arange(600, dtype=np.float32), "w")
    y = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [600])
    graph = onnx.helper.make_graph([onnx.helper.make_node("Neg", ["w"], ["y"])], "old", [], [y], [weight])
    onnx.save(onnx.helper.make_model(graph), path, save_as_external_data=True, location=location)


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    for name in (
        "checkpoints/last.pt",
        "labels.txt",
        "export.log",
        "stale.txt",
        "build/old.txt",
        "notes.txt",
        "by_child.txt",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"the old {name}")
    old_graph(folder / "model.onnx", "old.data")
    monkeypatch.chdir(folder)
    return folder


def test_check_keeps_the_earlier_graph_with_its_data_and_says_where(command, write, project):
    script = write(NET + BUSY, "project/export.py")
    ran = command(script, "--shapes", 4, "--no-diagnose")
    kept = Path(re.search(r"is kept for 30 days, in (.*)", ran.err)[1])
    assert not kept.is_relative_to(project)
    assert onnx.numpy_helper.to_array(onnx.load(kept / "model.onnx").graph.initializer[0])[599] == 599
    assert (kept / "checkpoints/last.pt").read_text() == "the old checkpoints/last.pt"
    assert onnx.load("model.onnx").graph.name != "old"


def test_a_graph_that_comes_out_the_same_is_not_kept(command, write, project):
    script = write(NET + "export('same.onnx')", "project/export.py")
    subprocess.run([sys.executable, script], check=True, capture_output=True)
    assert "is kept" not in command(script, "--shapes", 4, "--no-diagnose").err


@pytest.mark.parametrize(
    ("ending", "code", "added"),
    [("", 0, {"fixed.onnx", "fixed.weights.bin"}), ("1 / 0", 2, set())],
    ids=["succeeds", "fails"],
)
def test_fix_changes_nothing_but_its_file(command, write, project, ending, code, added):
    script = write(NET + BUSY + ending, "project/export.py")
    before = contents(project)
    assert command(script, "--out", "fixed.onnx", "--shapes", 20, "--no-diagnose", verb="fix").code == code
    after = contents(project)
    assert after.keys() - before.keys() == added
    assert {name: after.get(name) for name in before} == before


def interrupted(*words, once):
    """The exit code and the report of a command that gets Ctrl-C once it has printed this."""
    process = subprocess.Popen(
        [sys.executable, "-m", "everyshape", *map(str, words), "--verbose"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A job that a shell starts in the background ignores Ctrl-C, and so do its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert any(once in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    return process.communicate()[0], process.returncode


@pytest.mark.parametrize("once", ["the script waits", "trying: "], ids=["in the script", "in the repair"])
def test_an_interrupted_fix_changes_nothing_and_writes_what_it_knows(write, project, tmp_path, once):
    waits = "print('the script waits', flush=True); time.sleep(600)" if "script" in once else ""
    script = write(NET + BUSY + waits, "project/export.py")
    before, file = contents(project), tmp_path / "results.json"
    printed, code = interrupted(
        "fix", script, "--out", "fixed.onnx", "--json", file, "--no-diagnose", once=once
    )
    (result,) = json.loads(file.read_text())["results"]
    assert (code, contents(project), result["unfinished"]) == (130, before, True)
    assert result["status"] == ("inconclusive" if waits else "mismatch")
    assert waits or "NOT REPAIRED" in printed


def test_an_interrupted_check_prints_and_writes_what_is_known(write, project, tmp_path):
    script = write(
        """
        import sys, time

        class Slow(torch.nn.Module):
            def forward(self, x):
                if len(x) == 9 and not torch.jit.is_tracing():
                    print("the model waits", file=sys.stderr, flush=True)
                    time.sleep(600)
                return x * 2

        for name, model in [("quick", torch.nn.ReLU()), ("slow", Slow()), ("last", torch.nn.Tanh())]:
            axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
            torch.onnx.export(model, (torch.ones(3),), f"{name}.onnx", dynamo=False, **axes)
        """,
        "project/export.py",
    )
    files = ["--json", tmp_path / "results.json", "--junit", tmp_path / "junit.xml"]
    printed, code = interrupted(
        "check", script, "--dim", "n=1..40", "--jobs", 1, *files, once="the model waits"
    )
    results = {r["file"]: r for r in json.loads((tmp_path / "results.json").read_text())["results"]}
    assert code == 130
    assert {file: (r["status"], r["unfinished"]) for file, r in results.items()} == {
        "quick.onnx": ("pass", False),
        "slow.onnx": ("inconclusive", True),
        "last.onnx": ("inconclusive", True),
    }
    assert results["slow.onnx"]["shapes"]["run"] > 0
    assert (printed.count("UNFINISHED"), printed.count("PASS")) == (2, 1)
    assert 'errors="2"' in (tmp_path / "junit.xml").read_text()


def test_the_repair_replaces_the_scripts_own_file_and_can_stand_in_for_it(command, write, project):
    later_steps = """
import onnx
from onnxruntime.transformers import float16, onnx_model

export("model.onnx")
halved = onnx_model.OnnxModel(float16.convert_float_to_float16(onnx.load("model.onnx"), keep_io_types=False))
halved.topological_sort()
graph = onnx.compose.add_prefix(halved.model, "net/", rename_edges=True)
graph.graph.input.reverse(), graph.graph.output.reverse()
graph.doc_string, graph.model_version = "a detector", 7
onnx.helper.set_model_props(graph, {"names": "cat,dog", "stride": "32"})
onnx.save(graph, "model.onnx", save_as_external_data=True, location="model.onnx_data")
"""
    script = write(NET + later_steps, "project/export.py")
    folder = project.parent / "reproducers"
    ran = command(script, "--out", "model.onnx", "--shapes", 20, "--reproducers", folder, verb="fix")
    assert (ran.code, ran.result["repair"]["status"]) == (0, "repaired")
    assert Path(ran.result["reproducer"]).parent == folder
    assert (
        onnx.load(re.search(r"the earlier model.onnx.* in (.*)", ran.err)[1] + "/model.onnx").graph.name
        == "old"
    )

    graph, session = onnx.load("model.onnx"), onnxruntime.InferenceSession("model.onnx")
    assert (graph.doc_string, graph.model_version) == ("a detector", 7)
    assert session.get_modelmeta().custom_metadata_map == {"names": "cat,dog", "stride": "32"}
    assert [(v.name, v.type) for v in [*session.get_inputs(), *session.get_outputs()]] == [
        ("net/gain", "tensor(float16)"),
        ("net/x", "tensor(float16)"),
        ("net/label", "tensor(int64)"),
        ("net/y", "tensor(float16)"),
    ]
    assert os.path.getsize("model.onnx_data") == 32 * 16 * 2  # noqa: PTH202
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(32, 16), torch.randn(3, 11, 32).half()
    got = session.run(["net/y"], {"net/x": x.numpy(), "net/gain": np.ones(1, np.float16)})[0]
    np.testing.assert_allclose(got, layer(x.float()).mean(1).detach(), atol=2e-3)


def test_a_module_whose_import_exports_is_put_back_too(command, write, project):
    model = write(NET + "export('model.onnx')", "project/export.py")
    before, inputs = contents(project), ["--input", "x=float32[2,n,32],gain=float32[1]", "--dim", "n=1..5"]
    flags = ["--exporter", "torchscript", "--no-diagnose", "--out", project.parent / "fixed.onnx"]
    assert command(f"{model}:Net", *inputs, *flags, verb="fix").code == 0
    assert contents(project) == before


def test_a_live_runs_scratch_folder_stays_whatever_process_id_it_has(
    command, model_with, tmp_path, monkeypatch
):
    from everyshape.engine.scratch import Scratch

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    live = Scratch()
    code = "import os; from everyshape.engine.scratch import Scratch; print(Scratch().path, flush=True); os._exit(0)"
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    killed = Path(subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip())
    assert (live.path.exists(), killed.exists()) == (True, True)
    Scratch().remove()
    assert (live.path.exists(), killed.exists()) == (True, False)
    live.remove()
