"""ResNet-18, with random weights."""

import torch
from _weights import calibrated
from torchvision.models import resnet18

model = calibrated(resnet18(), torch.randn(4, 3, 224, 224))
torch.onnx.export(
    model,
    (torch.randn(2, 3, 224, 224),),
    "model.onnx",
    dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
)
