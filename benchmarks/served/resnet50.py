"""timm's ResNet-50 with its trained weights, by timm's own export function."""

import timm
from timm.utils.onnx import onnx_export

model = timm.create_model("resnet50.a1_in1k", pretrained=True, exportable=True)
onnx_export(model, "resnet50.onnx", input_size=(3, 224, 224), batch_size=1, dynamic_size=True, opset=17)
