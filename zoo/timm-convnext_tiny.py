"""ConvNeXt-T, with its trained weights."""

import timm
from timm.utils.onnx import onnx_export

model = timm.create_model("convnext_tiny.in12k_ft_in1k", pretrained=True, exportable=True)
onnx_export(model, "model.onnx", batch_size=1, dynamic_size=True, use_dynamo=True)
