"""S3D for video, with random weights."""

import torch
from _weights import calibrated
from torchvision.models.video import s3d

model = calibrated(s3d(), torch.randn(2, 3, 16, 224, 224))
torch.onnx.export(
    model, (torch.randn(2, 3, 16, 224, 224),), "model.onnx", dynamic_shapes=({0: "batch", 2: "frames"},)
)
