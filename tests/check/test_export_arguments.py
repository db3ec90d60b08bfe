"""`everyshape.check` with the arguments of `torch.onnx.export`."""

import onnxruntime
import pytest
import torch

import everyshape

pytestmark = pytest.mark.usefixtures("warm")

AXES = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}


class Scaled(torch.nn.Module):
    def forward(self, x, by_length=False):
        return x / (len(x) if by_length else x.shape[0])


def test_the_callers_own_export_is_checked_and_saved(tmp_path):
    report = everyshape.check(
        Scaled(), (torch.randn(3, 2),), **AXES, opset_version=14, save=tmp_path / "m.onnx"
    )
    assert (report.passed, report.results[0].opset, report.results[0].example) == (True, 14, {"n": 3})
    assert onnxruntime.InferenceSession(tmp_path / "m.onnx").get_inputs()[0].shape == ["n", 2]


def test_dynamic_shapes_give_the_range_and_a_failing_graph_is_not_saved(tmp_path):
    shapes = {"x": {0: torch.export.Dim("n", min=2, max=9)}, "by_length": None}
    arguments = {"args": (torch.randn(3, 2),), "kwargs": {"by_length": True}, "dynamic_shapes": shapes}
    report = everyshape.check(Scaled(), **arguments, diagnose=False, save=tmp_path / "m.onnx")
    (finding,) = report.findings
    assert (finding.exporter, finding.counterexample, finding.shapes["run"]) == ("dynamo", {"n": 2}, 8)
    assert not list(tmp_path.iterdir())


def test_an_error_of_the_exporter_is_a_finding():
    class Inverse(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.eigvalsh(x @ x.T)

    (finding,) = everyshape.check(Inverse(), args=(torch.randn(3, 3),), **AXES, diagnose=False).findings
    assert (finding.stage, "linalg_eigvalsh" in finding.message) == ("export", True)


def test_a_misspelt_argument_is_named():
    with pytest.raises(TypeError, match="did you mean 'dynamic_shapes'"):
        everyshape.check(Scaled(), args=(torch.ones(1),), dynamic_shape={})
