"""Remedies as a user's own script applies them."""

import io
import itertools
import math

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from everyshape import remedies

pytestmark = pytest.mark.filterwarnings("ignore")

INPUTS = [remedies.Input("x", "a", "2*b+1")]


class Net(torch.nn.Module):
    def forward(self, x):
        return self.shifted(x) * math.ceil(x.shape[1] / 4) + int(x.shape[0])

    def shifted(self, x):
        return x.roll(4, 1)


class Doubled(torch.nn.Module):
    def forward(self, x):
        return x * 2


def exported(model, *chosen, **options):
    file = io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0, 1]}, "dynamo": False, **options}
    with remedies.applied(*chosen):
        torch.onnx.export(model, (torch.ones(2, 7),), file, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "condition",
    ["a == b", "1 < a <= b or not b % 3", "(a - b) // 2 != -1 and a > 1", "min(a, 3) * 2 >= max(b, 2) + 1"],
)
def test_a_guard_raises_exactly_where_its_condition_is_false(condition):
    session = onnxruntime.InferenceSession(
        exported(Doubled(), remedies.Guard(INPUTS, condition), opset_version=11)
    )
    for a, b in itertools.product(range(1, 6), range(6)):
        feed = {"x": np.ones((a, 2 * b + 1), np.float32)}
        if eval(condition, {"a": a, "b": b}):
            np.testing.assert_array_equal(session.run(None, feed)[0], feed["x"] * 2)
        else:
            with pytest.raises(Exception, match="this graph is right only where"):
                session.run(None, feed)


def test_swaps_and_symbolic_sizes_last_only_for_the_export():
    model, plain = Net(), (torch.onnx.export, Net.forward.__code__)
    session = onnxruntime.InferenceSession(exported(model, remedies.Swap(), remedies.KeepSymbolic()))
    assert (torch.onnx.export, Net.forward.__code__) == plain
    assert "forward" not in vars(model)
    for x in (torch.randn(1, 3), torch.randn(5, 13)):
        np.testing.assert_allclose(session.run(None, {"x": x.numpy()})[0], model(x), atol=1e-6)


class Numerical(torch.nn.Module):
    def forward(self, x):
        a, b = x.shape
        scale = np.sqrt(b) + np.ceil(b / 4) + np.floor(a / 2) + np.prod(x.shape) + math.log(b)
        scale = scale + sum(divmod(int(b), 4))
        sizes = torch.tensor([[a, 1], [b / 2, 3]]) + x.new_tensor([b, a]) + torch.tensor(a)
        return x.sum() * sizes * scale + math.ceil(math.log2(b))


def test_sizes_stay_dynamic_through_numpy_and_in_new_tensors():
    session = onnxruntime.InferenceSession(exported(Numerical(), remedies.Swap(), remedies.KeepSymbolic()))
    for shape in [(1, 1), (5, 13), *((3, 2**power) for power in range(1, 16))]:
        x = torch.full(shape, 2.0**-20)
        np.testing.assert_allclose(session.run(None, {"x": x.numpy()})[0], Numerical()(x), rtol=1e-5)


def test_a_remedy_that_no_longer_fits_the_model_says_so():
    with pytest.raises(LookupError, match=r"met no roll to change in Net\.forward"):
        exported(Net(), remedies.Swap(roll=["Net.forward"]))
    with pytest.raises(TypeError, match=r"cannot change 'rol'.*roll"):
        exported(Net(), remedies.Swap(rol=["Net.shifted"]))
    with pytest.raises(TypeError, match="need the module itself"):
        exported(torch.export.export(Doubled(), (torch.ones(2, 7),)), remedies.Swap())


def test_the_ir_version_is_lowered_as_far_as_the_opset_allows():
    graph = onnx.load_from_string(exported(Doubled(), opset_version=18))
    graph.ir_version = 10
    remedies.LowerIrVersion().patch(graph)
    assert graph.ir_version == 8
    onnx.checker.check_model(graph)


def test_an_output_may_be_named_like_an_inner_value():
    model, file = torch.nn.Sequential(torch.nn.Linear(7, 3), torch.nn.Tanh()).eval(), io.BytesIO()
    with remedies.applied(remedies.NameLast()):
        torch.onnx.export(model, (torch.ones(2, 7),), file, input_names=["x"], output_names=["linear"])
    (got,) = onnxruntime.InferenceSession(file.getvalue()).run(["linear"], {"x": np.ones((2, 7), np.float32)})
    np.testing.assert_allclose(got, model(torch.ones(2, 7)).detach(), atol=1e-6)
