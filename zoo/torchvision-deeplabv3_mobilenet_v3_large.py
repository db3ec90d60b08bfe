"""DeepLabV3 on MobileNetV3, a segmentation model, with random weights."""

import torch
from _weights import calibrated
from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large

model = calibrated(deeplabv3_mobilenet_v3_large(weights_backbone=None), torch.randn(4, 3, 224, 224))
torch.onnx.export(
    model,
    (torch.randn(2, 3, 320, 320),),
    "model.onnx",
    dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
)
