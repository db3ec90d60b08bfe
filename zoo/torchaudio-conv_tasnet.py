"""Conv-TasNet, which separates speakers, narrow and with random weights."""

import torch
from _weights import calibrated
from torchaudio.models import ConvTasNet

model = calibrated(ConvTasNet(2, 16, 64, 3, 32, 64, 4, 1), torch.randn(1, 1, 8000))
torch.onnx.export(
    model, (torch.randn(1, 1, 8000),), "model.onnx", dynamo=False, opset_version=17, input_names=["mixture"],
    output_names=["sources"],
    dynamic_axes={"mixture": {0: "batch", 2: "samples"}, "sources": {0: "batch", 2: "samples"}},
)  # fmt: skip
