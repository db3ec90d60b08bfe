"""MobileNetV3-Small, with random weights."""

import torch
from _weights import calibrated
from torchvision.models import mobilenet_v3_small

model = calibrated(mobilenet_v3_small(), torch.randn(4, 3, 224, 224))
torch.onnx.export(
    model,
    (torch.randn(2, 3, 224, 224),),
    "model.onnx",
    dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
)
