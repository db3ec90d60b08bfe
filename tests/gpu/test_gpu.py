"""What only a GPU can show. The parts that need torch alone also run on the CPU, which tests their code."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from everyshape.results.record import Record
from everyshape.sources.shipped import REPORTS
from everyshape.worker.graph_types import as_typed

# Where the registry's results are left, for `everyshape merge`.
RESULTS = Path(__file__).parents[2] / "runs" / "gpu"
SCRIPT = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)

    def forward(self, x):
        return self.linear(x) * torch.arange(x.shape[1], device=x.device)[:, None] / {length}

torch.onnx.export(
    Net().eval().to("{device}"), (torch.randn(2, 5, 8, device="{device}"),), "net.onnx", dynamo=False,
    input_names=["x"], dynamic_axes={{"x": {{0: "batch", 1: "t"}}}},
)
"""


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip(f"not run: {request.node.name}, since torch {torch.__version__} finds no GPU")
    return request.param


def everyshape(*words, cwd):
    command = [sys.executable, "-m", "everyshape", *map(str, words), "--json", "results.json"]
    ran = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    print(ran.stdout, ran.stderr)
    return json.loads((cwd / "results.json").read_bytes())["results"]


@pytest.mark.gpu
def test_the_registry_on_ort_cuda(tmp_path):
    (first, *_) = everyshape("run", "transpose/dynamic_batch", "--runtime", "ort-cuda", cwd=tmp_path)
    if first["status"] == "skip":
        pytest.skip(f"not run: the registry on ort-cuda, since {first['message']}")
    everyshape("run", "--runtime", "ort-cuda", "--out", RESULTS, cwd=tmp_path)
    on_the_cpu = Record(REPORTS)
    pairs = [
        (result, on_the_cpu[key._replace(target=key.target._replace(runtime="ort-cpu"))])
        for key, result in Record(RESULTS).items()
    ]
    assert len(pairs) > 500
    # A verdict of the GPU's own is a result. What went wrong before any runtime cannot come right there.
    assert [str(gpu.key) for gpu, cpu in pairs if gpu.status == "invalid" != cpu.status] == []
    lost = [
        gpu for gpu, cpu in pairs if cpu.blame and cpu.blame["layer"] == "capture" and gpu.status == "pass"
    ]
    assert [str(gpu.key) for gpu in lost] == []


@pytest.mark.parametrize(("length", "status"), [("x.shape[1]", "pass"), ("int(x.shape[1])", "mismatch")])
def test_a_script_whose_model_lives_on_the_device(device, length, status, tmp_path):
    (tmp_path / "export.py").write_text(SCRIPT.format(device=device, length=length))
    (result,) = everyshape("check", "export.py", "--no-diagnose", "--shapes", 30, cwd=tmp_path)
    assert result["status"] == status


class Normalised(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Linear(32, 64), torch.nn.Linear(64, 8)

    def forward(self, x):
        hidden = self.first(x).relu()
        return self.last(hidden / (hidden * hidden).mean(-1, keepdim=True).sqrt())


@pytest.mark.parametrize(("scale", "overflows"), [(1, False), (3000, True)])
def test_the_run_as_typed_is_torchs_own_float16(device, scale, overflows, tmp_path):
    torch.manual_seed(0)
    model, x = Normalised().eval().half(), (torch.randn(16, 32) * scale).half()
    torch.onnx.export(model, (x,), tmp_path / "half.onnx", dynamo=False, input_names=["x"])
    session = onnxruntime.InferenceSession(as_typed(onnx.load(tmp_path / "half.onnx")).SerializeToString())
    (typed,) = session.run(None, {"x": x.numpy()})
    with torch.no_grad():
        half = model.to(device)(x.to(device)).cpu().numpy()
        full = model.float()(x.to(device).float()).cpu().numpy()
    few_steps = 4 * np.finfo(np.float16).eps * np.abs(full).max()
    np.testing.assert_allclose(typed, half, rtol=0, atol=few_steps)
    assert (np.abs(half - full).max() > 50 * few_steps) == overflows
