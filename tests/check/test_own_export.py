"""`--onnx`: a graph that the user exported."""

import onnx
import pytest
import torch

pytestmark = pytest.mark.usefixtures("warm")

X = ["--input", "x=float32[n,3]", "--dim", "n=1..9", "--no-diagnose"]
CODE = """
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.arange(3000.0).reshape(3, 1000).cos())

    def forward(self, x):
        return {"logits": x @ self.weight, "total": x.sum(1)}
"""


@pytest.fixture
def model(write):
    return f"{write(CODE)}:Net"


@pytest.fixture
def export(tmp_path):
    """Export as a user would, with the weights in a file beside the graph."""

    def export(outputs=("logits", "total"), name="input", dynamic=True):
        namespace = {"torch": torch}
        exec(CODE, namespace)

        class Selected(namespace["Net"]):
            def forward(self, x):
                returned = super().forward(x)
                return tuple(returned[output] for output in outputs)

        path = tmp_path / "my export" / "net.onnx"
        path.parent.mkdir()
        names = {"input_names": [name], "output_names": list(outputs)}
        axes = {name: {0: "rows"}} if dynamic else None
        with pytest.warns(DeprecationWarning):  # noqa: PT030
            torch.onnx.export(Selected(), (torch.ones(4, 3),), path, dynamic_axes=axes, dynamo=False, **names)
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="net.data")
        return path

    return export


def test_external_data_is_read_and_a_change_to_it_is_found(command, model, export):
    path = export()
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    ran = command(model, *X, "--onnx", path)
    assert (ran.code, ran.result["exporter"], ran.result["shapes"]["run"]) == (0, None, 9)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
    path.with_name("net.data").write_bytes(bytes(12000))
    ran = command(model, *X, "--onnx", path)
    assert (ran.code, ran.result["difference"]["output"]) == (1, "logits")
    assert command(*ran.replay).code == 1


def test_outputs_are_matched_by_name(command, model, export):
    assert command(model, *X, "--onnx", export(["total", "logits"])).code == 0


def test_an_output_that_the_graph_lacks_is_a_finding_unless_ignored(command, model, export):
    path = export(["total"])
    assert command(model, *X, "--onnx", path).code == 1
    assert command(model, *X, "--onnx", path, "--ignore", "logits").code == 0


def test_a_static_export_is_reported_as_fixed(command, model, export):
    ran = command(model, *X, "--onnx", export(dynamic=False))
    assert (ran.code, ran.result["notes"]) == (1, ["n became fixed at 4"])
    assert (ran.result["counterexample"], ran.result["nearest_pass"]) == ({"n": 1}, {"n": 4})


def test_missing_external_data_is_bad_input(command, model, export):
    path = export()
    path.with_name("net.data").unlink()
    command(model, *X, "--onnx", path).assert_refused("net.data is missing", "beside it")


def test_an_input_that_the_graph_does_not_take_is_bad_input(command, model_with, export):
    ran = command(model_with("x"), "--input", "x=int64[2,3]", "--onnx", export())
    ran.assert_refused("the graph takes input as float32", "correct that input")
