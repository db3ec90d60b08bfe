"""MobileNetV3-Small, with its trained weights."""

import timm
from timm.utils.onnx import onnx_export

model = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True, exportable=True)
onnx_export(model, "model.onnx", batch_size=1, dynamic_size=True, use_dynamo=True)
