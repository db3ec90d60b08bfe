"""Every function is exported once, and run on onnxruntime at shapes other than the export shape."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException
from workarounds.agreement import noise

from everyshape import workarounds

pytestmark = pytest.mark.filterwarnings("ignore")

# x is [batch, 2, h, w] and k is [4, 2, kh, kw]. A name's first word is the function that it covers.
USES = {
    "conv1d": lambda x, k: workarounds.conv1d(x[:, :, 0], k[:, :, 0], padding="same", dilation=2),
    "conv2d": lambda x, k: workarounds.conv2d(x, k, k.sum((1, 2, 3)), stride=2, padding=(2, 3)),
    "conv3d": lambda x, k: workarounds.conv3d(x[:, None], k[:, None], padding=(0, 2, 2)),
    "correlate2d": lambda x, k: workarounds.correlate2d(x, k[:, :1], padding=2, groups=x.shape[1]),
    "unfold": lambda x, k: workarounds.unfold(x, k.shape[2:], padding=2, stride=2),
    "fold": lambda x, k: workarounds.fold(workarounds.unfold(x, 3, 1, 1, 2), x.shape[2:], 3, 1, 1, 2),
    "sliding_windows": lambda x, k: workarounds.sliding_windows(torch.cat([x] * 4, 2), 2, k.shape[2], 3),
    "adaptive_avg_pool1d": lambda x, k: workarounds.adaptive_avg_pool1d(x[:, :, 0], k.shape[3]),
    "adaptive_avg_pool2d": lambda x, k: workarounds.adaptive_avg_pool2d(x, (3, 5)),
    "adaptive_avg_pool3d": lambda x, k: workarounds.adaptive_avg_pool3d(x, (1, None, 2)),
    "adaptive_max_pool1d": lambda x, k: workarounds.adaptive_max_pool1d(x[:, :, 0], 1),
    "adaptive_max_pool2d": lambda x, k: workarounds.adaptive_max_pool2d(x, (3, 5)),
    "adaptive_max_pool3d": lambda x, k: workarounds.adaptive_max_pool3d(x, (1, None, 2)),
    "floor_divide": lambda x, k: x + workarounds.floor_divide(5 - x.shape[2], 3),
    "ceil_divide": lambda x, k: x + workarounds.ceil_divide(4 - x.shape[3], k.shape[3]),
    "remainder": lambda x, k: x + workarounds.remainder(-x.shape[3], k.shape[2]),
    "pad_to_multiple": lambda x, k: workarounds.pad_to_multiple(x, (4, 3), (2, 3), value=1.5),
    "pad_to_multiple circular": lambda x, k: workarounds.pad_to_multiple(x, 4, mode="circular"),
    "pad_to_multiple replicate": lambda x, k: workarounds.pad_to_multiple(x, 4, mode="replicate"),
    "roll": lambda x, k: workarounds.roll(x, (5, -k.shape[3]), (2, 3)),
    "interpolate_nearest": lambda x, k: workarounds.interpolate_nearest(x, (k.shape[2], 82)),
    "interpolate_nearest scaled": lambda x, k: workarounds.interpolate_nearest(x, scale_factor=(1.5, 1.4)),
    "interpolate_nearest doubled": lambda x, k: workarounds.interpolate_nearest(x, scale_factor=2),
    "fold dense": lambda x, k: workarounds.fold(workarounds.unfold(x, 3, 1, 1), x.shape[2:], 3, 1, 1),
    "grouped_conv": lambda x, k: workarounds.grouped_conv(
        x.flatten(0, 1)[None], x.mean((2, 3), keepdim=True) * k[:1], padding=2, groups=x.shape[0]
    ),
    "interpolate": lambda x, k: workarounds.interpolate(x, (k.shape[2], 5), mode="bilinear"),
    "interpolate cubic": lambda x, k: workarounds.interpolate(x, (3, 5), mode="bicubic", antialias=True),
    "linspace": lambda x, k: x + workarounds.linspace(-1, 2, x.shape[3]),
    "affine_grid": lambda x, k: workarounds.affine_grid(x.mean((2, 3))[..., None] * torch.ones(3), x.shape),
    "layer_norm": lambda x, k: workarounds.layer_norm(x, x.shape[1:]),
    "instance_norm": lambda x, k: workarounds.instance_norm(x, eps=0.1),
    "einsum": lambda x, k: workarounds.einsum("bchw,fc->wbfh", x, k[:, :, 0, 0]),
    "cumprod": lambda x, k: workarounds.cumprod(x, 2),
    "cdist": lambda x, k: workarounds.cdist(x[:, :, :, 0].transpose(1, 2), k[:1, :, :, 0].transpose(1, 2)),
    "quantile": lambda x, k: workarounds.quantile(x, 0.3, 3),
    "searchsorted": lambda x, k: workarounds.searchsorted(k[0, 0, 0].abs().cumsum(0), x),
    "max_unpool2d": lambda x, k: workarounds.max_unpool2d(
        *torch.nn.functional.max_pool2d(x.repeat(1, 1, 2, 2), 2, return_indices=True), 2
    ),
    "embedding_bag": lambda x, k: workarounds.embedding_bag(
        (x[:, 0, 0] > 0).long(), k[:, 0, 0], padding_idx=0
    ),
    "istft": lambda x, k: workarounds.istft(torch.stack([x[:, :1, 0].repeat(1, 5, 2)] * 2, 3), 8),
    "scaled_dot_product_attention": lambda x, k: workarounds.scaled_dot_product_attention(
        x, x, x, x[:, :, None, :, 0] > 0, scale=0.5
    ),
    "index_add": lambda x, k: workarounds.index_add(
        x[:, :, :1], 2, torch.zeros_like(x[0, 0, :, 0]).long(), x
    ),
    "scatter_mean": lambda x, k: workarounds.scatter_mean(x, 1, (x > 0).long(), x * x),
    "squeeze": lambda x, k: workarounds.squeeze(x.sum(2, keepdim=True), -2),
}
# ScatterElements can add from opset 16.
FROM_OPSET = {"index_add": 16, "scatter_mean": 16}
EXPORT_SIZES = (2, 9, 7, 3, 2)
# All ones; 45 * 1.4, which is just under 63; kernels that fit only thanks to the padding.
OTHER_SIZES = [(1, 1, 1, 1, 1), (3, 4, 45, 4, 1), (1, 12, 8, 2, 4), (2, 1, 2, 4, 3), (1, 2, 1, 1, 4)]


class Uses(torch.nn.Module):
    """One graph for all, because a dynamo export is slow to start."""

    def __init__(self, opset):
        super().__init__()
        self.names = [name for name in USES if FROM_OPSET.get(name, 0) <= opset]

    def forward(self, x, k):
        # Reading each result's sizes shows whether the exporter froze or miscalculated them.
        results = [USES[name](x, k) for name in self.names]
        return tuple(result.reshape(result.shape[0], -1) for result in results)


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def inputs_of(batch, h, w, kh, kw):
    return noise(batch, 2, h, w, dtype=torch.float32), noise(4, 2, kh, kw, dtype=torch.float32)


def export(path, module, inputs, axes, exporter, opset):
    if exporter == "dynamo":
        dims = {
            name: {axis: torch.export.Dim(f"{name}{axis}", max=64) for axis in axes[name]} for name in axes
        }
        options = {"dynamo": True, "dynamic_shapes": dims, "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": axes}
    torch.onnx.export(module.eval(), inputs, path, input_names=list(axes), opset_version=opset, **options)
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


@pytest.fixture(
    scope="module",
    params=[("torchscript", 11), ("torchscript", 17), pytest.param(("dynamo", 18), marks=pytest.mark.slow)],
    ids=str,
)
def exported(request, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("graph") / "uses.onnx")
    axes = {"x": [0, 2, 3], "k": [2, 3]}
    module = Uses(request.param[1])
    return path, export(path, module, inputs_of(*EXPORT_SIZES), axes, *request.param), module


def test_every_public_function_is_exported():
    assert {name.split()[0] for name in USES} == set(workarounds.__all__)


@pytest.mark.parametrize("sizes", OTHER_SIZES, ids=str)
def test_the_graph_agrees_with_eager_at_other_shapes(exported, sizes):
    x, k = inputs_of(*sizes)
    _, session, module = exported
    outputs = session.run(None, {"x": x.numpy(), "k": k.numpy()})
    got = {name: torch.from_numpy(output) for name, output in zip(module.names, outputs, strict=True)}
    torch.testing.assert_close(got, dict(zip(module.names, module(x, k), strict=True)))


def test_each_convolution_is_one_conv_node(exported):
    assert [node.op_type for node in onnx.load(exported[0]).graph.node].count("Conv") == 4


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_an_exported_roll_takes_an_empty_axis(tmp_path, exporter):
    module = Call(lambda x: workarounds.roll(x, 5, 1))
    session = export(str(tmp_path / "roll.onnx"), module, (torch.ones(2, 7),), {"x": [1]}, exporter, 18)
    assert session.run(None, {"x": np.ones((2, 0), np.float32)})[0].shape == (2, 0)


def test_an_exported_squeeze_refuses_a_longer_axis(tmp_path):
    module = Call(lambda x: workarounds.squeeze(x, 0))
    session = export(
        str(tmp_path / "squeeze.onnx"), module, (torch.ones(1, 3),), {"x": [0]}, "torchscript", 17
    )
    with pytest.raises((Fail, RuntimeException), match="cannot be reshaped"):
        session.run(None, {"x": np.ones((2, 3), np.float32)})
