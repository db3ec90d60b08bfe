"""A 3-D ResNet-18 for video, with random weights."""

import torch
from _weights import calibrated
from torchvision.models.video import r3d_18

model = calibrated(r3d_18(), torch.randn(4, 3, 4, 64, 64))
axes = {0: "batch", 2: "frames", 3: "height", 4: "width"}
torch.onnx.export(
    model, (torch.randn(1, 3, 8, 112, 112),), "model.onnx", dynamo=False, opset_version=17, input_names=["clip"],
    output_names=["logits"], dynamic_axes={"clip": axes, "logits": {0: "batch"}},
)  # fmt: skip
