"""LR-ASPP, a segmentation model, with random weights."""

import torch
from _weights import calibrated
from torchvision.models.segmentation import lraspp_mobilenet_v3_large

model = calibrated(lraspp_mobilenet_v3_large(weights_backbone=None), torch.randn(4, 3, 224, 224))
axes = {0: "batch", 2: "height", 3: "width"}
torch.onnx.export(
    model, (torch.randn(1, 3, 320, 320),), "model.onnx", dynamo=False, opset_version=17, input_names=["image"],
    output_names=["out"], dynamic_axes={"image": axes, "out": axes},
)  # fmt: skip
