"""DenseNet-121, with random weights."""

import torch
from _weights import calibrated
from torchvision.models import densenet121

model = calibrated(densenet121(), torch.randn(4, 3, 224, 224))
torch.onnx.export(
    model, (torch.randn(1, 3, 224, 224),), "model.onnx", dynamo=False, opset_version=17, input_names=["image"],
    output_names=["logits"], dynamic_axes={"image": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}},
)  # fmt: skip
