"""torchvision's LR-ASPP, with calibrated random weights."""

import torch
from calibration import calibrated
from torchvision.models.segmentation import lraspp_mobilenet_v3_large

torch.manual_seed(0)
model = calibrated(lraspp_mobilenet_v3_large(weights=None, weights_backbone=None), 224)
axes = {0: "batch", 2: "height", 3: "width"}
torch.onnx.export(
    model, (torch.randn(1, 3, 320, 320),), "lraspp.onnx", dynamo=False, opset_version=17,
    input_names=["image"], output_names=["out"], dynamic_axes={"image": axes, "out": axes},
)  # fmt: skip
