"""SqueezeNet 1.1, with random weights."""

import torch
from _weights import calibrated
from torchvision.models import squeezenet1_1

model = calibrated(squeezenet1_1(), torch.randn(4, 3, 224, 224))
torch.onnx.export(
    model, (torch.randn(1, 3, 224, 224),), "model.onnx", dynamo=False, opset_version=17, input_names=["image"],
    output_names=["logits"], dynamic_axes={"image": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}},
)  # fmt: skip
