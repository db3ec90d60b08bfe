"""A 3-D UNet for scans, with random weights."""

import torch
from _weights import calibrated
from monai.networks import convert_to_onnx
from monai.networks.nets import UNet

example = torch.randn(2, 1, 32, 32, 32)
convert_to_onnx(
    calibrated(UNet(3, 1, 2, channels=(16, 32, 64), strides=(2, 2), num_res_units=2), example),
    [example], ["scan"], ["mask"],
    dynamic_axes={"scan": {0: "batch", 2: "depth", 3: "height", 4: "width"}}, filename="model.onnx",
)  # fmt: skip
