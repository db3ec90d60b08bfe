"""A Conformer encoder over padded frames, with random weights."""

import torch
from _weights import calibrated
from torchaudio.models import Conformer

example = torch.randn(2, 100, 80), torch.tensor([100, 70])
model = calibrated(Conformer(80, 4, 128, 4, 31), *example)
torch.onnx.export(
    model, example, "model.onnx", dynamo=False, opset_version=17,
    input_names=["frames", "lengths"], output_names=["encoded", "encoded_lengths"],
    dynamic_axes={"frames": {0: "batch", 1: "time"}, "lengths": {0: "batch"}, "encoded": {0: "batch", 1: "time"}},
)  # fmt: skip
