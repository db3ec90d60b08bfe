"""ViT-Ti/16 at any size, with its trained weights."""

import timm
from timm.utils.onnx import onnx_export

model = timm.create_model(
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k", pretrained=True, exportable=True, dynamic_img_size=True
)
onnx_export(model, "model.onnx", batch_size=1, dynamic_size=True)
