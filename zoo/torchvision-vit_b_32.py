"""ViT-B/32, which takes one size of image, with random weights."""

import torch
from _weights import calibrated
from torchvision.models import vit_b_32

model = calibrated(vit_b_32(), torch.randn(4, 3, 224, 224))
torch.onnx.export(model, (torch.randn(2, 3, 224, 224),), "model.onnx", dynamic_shapes=({0: "batch"},))
