"""A 3-D SegResNet for scans, with random weights."""

import torch
from _weights import calibrated
from monai.networks import convert_to_onnx
from monai.networks.nets import SegResNet

example = torch.randn(2, 1, 32, 32, 32)
convert_to_onnx(
    calibrated(SegResNet(init_filters=8), example), [example], ["scan"], ["mask"],
    dynamic_axes={"scan": {0: "batch", 2: "depth", 3: "height", 4: "width"}}, filename="model.onnx",
)  # fmt: skip
