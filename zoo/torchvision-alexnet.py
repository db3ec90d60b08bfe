"""AlexNet, which pools to a grid of 6 x 6, with random weights."""

import torch
from _weights import calibrated
from torchvision.models import alexnet

model = calibrated(alexnet(), torch.randn(4, 3, 224, 224))
torch.onnx.export(
    model,
    (torch.randn(2, 3, 224, 224),),
    "model.onnx",
    dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
)
