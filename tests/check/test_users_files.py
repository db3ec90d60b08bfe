"""A user's files are only ever read, and a change to them is never answered from the cache."""

import hashlib
from pathlib import Path

import onnx
import onnx.parser
import pytest
import torch
from harness.support import Command

from everyshape.diagnose import reproducer

pytestmark = pytest.mark.usefixtures("warm")

X = ["--input", "x=float32[n,3]", "--dim", "n=1..6"]
ONCE = [*X, "--exporter", "torchscript", "--no-diagnose"]
LINEAR = "def Net():\n    return torch.nn.Linear(3, 400)"


def snapshot(folder):
    return {
        path: hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
        for path in folder.rglob("*")
    }


@pytest.fixture
def graph(tmp_path):
    """An export of LINEAR, with its weights in a file beside it."""
    torch.manual_seed(0)
    path = tmp_path / "deploy" / "net.onnx"
    path.parent.mkdir()
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}, "dynamo": False, "opset_version": 12}
    with pytest.warns(DeprecationWarning):  # noqa: PT030
        torch.onnx.export(torch.nn.Linear(3, 400), (torch.ones(2, 3),), path, **options)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="net.data")
    return path


@pytest.mark.slow
def test_onnx_tf_leaves_a_saved_model_beside_the_graph_alone(command, write, graph, tmp_path, monkeypatch):
    write("", "deploy/saved_model/precious.py")
    model = f"{write(LINEAR)}:Net"
    monkeypatch.chdir(graph.parent)
    before = snapshot(tmp_path)
    ran = command(model, *X, "--onnx", graph, "--runtime", "onnx-tf,onnx-reference,ort-shape-infer,ort-cpu")
    assert [result["status"] for result in ran.results] == ["pass"] * 4
    assert snapshot(tmp_path) == before


def test_a_graph_and_its_data_behind_links_are_read(command, write, graph, tmp_path):
    """As in the Hugging Face cache."""
    snapshot_folder = tmp_path / "snapshots" / "main"
    snapshot_folder.mkdir(parents=True)
    for index, name in enumerate(["net.onnx", "net.data"]):
        blob = graph.with_name(name).rename(graph.with_name(f"blob{index}"))
        (snapshot_folder / name).symlink_to(f"../../deploy/{blob.name}")
    flags = [*X, "--onnx", snapshot_folder / "net.onnx", "--runtime", "ort-cpu,onnx-reference"]
    assert command(f"{write(LINEAR)}:Net", *flags).code == 0
    ran = command(f"{write(LINEAR + '.double().float().apply(lambda m: m.bias.data.zero_())')}:Net", *flags)
    assert [result["status"] for result in ran.results] == ["mismatch"] * 2
    assert "bug in everyshape" not in ran.out


def test_data_outside_the_graphs_folder_is_refused(command, write, graph):
    model = onnx.load(graph, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../net.data"
    graph.write_bytes(model.SerializeToString())
    command(f"{write(LINEAR)}:Net", *X, "--onnx", graph).assert_refused("lies outside its folder")


@pytest.mark.parametrize("runtime", ["ort-cpu", "onnx-reference"])
def test_an_empty_optional_output_is_passed_over_like_none(command, model_with, tmp_path, runtime):
    text = """<ir_version: 8, opset_import: ["" : 17]>
    g (float[n, 3] x) => (optional(float) nothing, float[n, 3] y) {
        nothing = Optional <type: type_proto = float> ()
        y = Add(x, x)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    flags = [*X, "--onnx", tmp_path / "m.onnx", "--runtime", runtime]
    assert command(model_with("None, x * 2"), *flags).code == 0
    assert command(model_with("None, x * 3"), *flags).result["status"] == "mismatch"


def test_a_reproducer_keeps_what_a_user_put_into_its_folder(command, model_with, tmp_path):
    words = [model_with("x / len(x)"), *X, "--exporter", "torchscript", "--reproducers", tmp_path / "found"]
    notes = Path(command(*words).result["reproducer"], "notes.txt")
    notes.write_text("mine")
    assert command(*words).result["reproducer"] == str(notes.parent)
    assert notes.read_text() == "mine"


def test_a_reproducer_holds_no_copy_of_large_weights(command, write, graph, monkeypatch):
    monkeypatch.setattr(reproducer, "MOST_COPIED_BYTES", 1000)
    model = f"{write(LINEAR + '.apply(lambda m: m.bias.data.zero_())')}:Net"
    folder = Path(command(model, *X, "--onnx", graph).result["reproducer"])
    assert not {"net.onnx", "net.data"} & {file.name for file in folder.iterdir()}
    assert repr(str(graph)) in (folder / "reproduce.py").read_text()


class TestNoStalePass:
    def test_under_a_folder_named_like_site_packages(self, command, write):
        codes = []
        for returned in ("x / 2", "x / len(x)"):
            code = f"class Net(torch.nn.Module):\n    def forward(self, x):\n        return {returned}"
            ran = command(f"{write(code, 'my-packages/torch/model.py')}:Net", *X, "--exporter", "torchscript")
            codes.append(ran.code)
        assert (codes, ran.result["cached"], ran.result["blame"]["line"]) == ([0, 1], False, 4)

    def test_after_an_edit_to_a_helper_that_forward_imports(self, command, write, model_with):
        model, codes = model_with("__import__('helper').scale(x)"), []
        for returned in ("x / 2", "x / len(x)"):
            write(f"def scale(x):\n    return {returned}", "helper.py")
            codes.append(command(model, *ONCE).code)
        assert codes == [0, 1]


@pytest.mark.slow
def test_no_stale_pass_after_a_change_to_a_variable_read_on_import(write, tmp_path):
    path = write("""
        import os

        class Net(torch.nn.Module):
            count = staticmethod(len if os.environ["FAST"] else lambda x: x.shape[0])

            def forward(self, x):
                return x / self.count(x)
    """)
    words = ["-m", "everyshape", "check", f"{path}:Net", *ONCE]
    assert [Command(*words, cwd=tmp_path, FAST=value).finish().code for value in ("", "1")] == [0, 1]
