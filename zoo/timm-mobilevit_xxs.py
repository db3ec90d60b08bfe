"""MobileViT-XXS, with random weights."""

import timm
import torch
from _weights import calibrated
from timm.utils.onnx import onnx_export

model = calibrated(timm.create_model("mobilevit_xxs", exportable=True), torch.randn(4, 3, 256, 256))
onnx_export(model, "model.onnx", batch_size=1, dynamic_size=True)
