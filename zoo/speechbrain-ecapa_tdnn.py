"""ECAPA-TDNN, which embeds a speaker, with random weights."""

import torch
from _weights import calibrated
from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN

model = calibrated(ECAPA_TDNN(80), torch.randn(8, 200, 80))
torch.onnx.export(
    model, (torch.randn(1, 200, 80),), "model.onnx", dynamo=False, opset_version=17, input_names=["features"],
    output_names=["embedding"],
    dynamic_axes={"features": {0: "batch", 1: "frames"}, "embedding": {0: "batch"}},
)  # fmt: skip
