"""PSPNet, which pools to grids of 1, 2, 3 and 6, on ResNet-18, with random weights."""

import segmentation_models_pytorch as smp
import torch
from _weights import calibrated

model = calibrated(smp.PSPNet("resnet18", encoder_weights=None), torch.randn(4, 3, 224, 224))
axes = {0: "batch", 2: "height", 3: "width"}
torch.onnx.export(
    model, (torch.randn(1, 3, 224, 224),), "model.onnx", dynamo=False, opset_version=17, input_names=["image"],
    output_names=["mask"], dynamic_axes={"image": axes, "mask": axes},
)  # fmt: skip
