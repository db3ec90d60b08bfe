"""EfficientNet-B0 with TensorFlow's padding, with its trained weights."""

import timm
from timm.utils.onnx import onnx_export

model = timm.create_model("tf_efficientnet_b0.ns_jft_in1k", pretrained=True, exportable=True)
onnx_export(model, "model.onnx", batch_size=1, dynamic_size=True)
