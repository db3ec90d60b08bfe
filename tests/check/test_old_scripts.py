"""Export calls that were written for the TorchScript exporter, on a torch whose default is dynamo."""

import numpy as np
import onnxruntime
import pytest

pytestmark = pytest.mark.usefixtures("warm")

# Only the second tensor has a dynamic axis, which dynamo gives to the first.
SCRIPT = """
class Net(torch.nn.Module):
    def forward(self, table, {number}points):
        return {body}

torch.onnx.export(
    Net(), (torch.randn(6, 3), {value}torch.randn(5, 3)), "net.onnx",
    input_names=["table", {name}"points"], output_names=["y"], dynamic_axes={{"points": {{0: "n"}}}},
)
"""
FEW = ("--shapes", 20, "--no-diagnose")
TABLE, POINTS = (np.random.default_rng(0).standard_normal((rows, 3), np.float32) for rows in (6, 70))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_axes_that_land_on_another_input_are_named_and_put_back(command, write):
    script = write(SCRIPT.format(number="", value="", name="", body="points @ table.T"))
    ran = command(script, *FEW, "--out", "fixed.onnx", verb="fix")
    assert (ran.code, ran.result["status"], ran.result["repair"]["status"]) == (0, "fail", "repaired")
    assert "it gave those of points to table" in ran.out
    assert "remedies.DeclareShapes(inputs)" in ran.out
    (got,) = onnxruntime.InferenceSession("fixed.onnx").run(None, {"table": TABLE, "points": POINTS})
    np.testing.assert_allclose(got, POINTS @ TABLE.T, atol=1e-5)


@pytest.mark.parametrize(
    ("axes", "stage"), [("", "run"), pytest.param('"table": {0: "rows"}, ', "export", marks=pytest.mark.slow)]
)
def test_a_number_keeps_the_place_that_the_script_gave_it(command, write, axes, stage):
    code = SCRIPT.format(number="shift, ", value="2, ", name='"shift", ', body="points @ table.T + shift")
    script = write(code.replace("dynamic_axes={", "dynamic_axes={" + axes))
    ran = command(script, *FEW, "--out", "fixed.onnx", verb="fix")
    assert (ran.code, ran.result["status"], ran.result["stage"]) == (0, "fail", stage)
    assert "from torch 2.9 the default is dynamo" in ran.out
    assert ran.result["repair"]["remedies"] == ["added dynamo=False to the call"]
    session = onnxruntime.InferenceSession("fixed.onnx")
    assert [each.name for each in session.get_inputs()] == ["table", "shift", "points"]
    (got,) = session.run(None, {"table": TABLE, "shift": np.array(7), "points": POINTS})
    np.testing.assert_allclose(got, POINTS @ TABLE.T + 7, atol=1e-5)
    assert command(script, *FEW, "--exporter", "torchscript").code == 0


@pytest.mark.slow
def test_a_failed_export_with_unnamed_inputs_keeps_its_axes_under_the_other_exporter(command, write):
    code = """
    class Actor(torch.nn.Module):
        def forward(self, x):
            return torch.distributions.Normal(x, x.exp()).mean.tanh()

    torch.onnx.export(Actor(), (torch.ones(2, 3),), "actor.onnx", dynamic_shapes=({0: "batch"},))
    """
    ran = command(write(code, "export.py"), *FEW, "--out", "fixed.onnx", verb="fix")
    assert (ran.result["stage"], ran.result["repair"]["status"]) == ("export", "repaired")
    (got,) = onnxruntime.InferenceSession("fixed.onnx").run(None, {"x": POINTS})
    np.testing.assert_allclose(got, np.tanh(POINTS), atol=1e-5)
