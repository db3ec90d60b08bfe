"""Faster R-CNN on MobileNetV3, a detector, with random weights."""

import torch
from _weights import calibrated
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

model = fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None, num_classes=5)
model = calibrated(model, list(torch.rand(4, 3, 320, 320)))
torch.onnx.export(
    model, ([torch.rand(3, 300, 400)],), "model.onnx", dynamo=False, opset_version=11,
    input_names=["image"], output_names=["boxes", "labels", "scores"],
    dynamic_axes={"image": {1: "height", 2: "width"}},
)  # fmt: skip
