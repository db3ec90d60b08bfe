"""ResNet-50 in float16."""

import torch
from to_float16 import export_as_float16
from transformers import AutoModelForImageClassification

model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50", return_dict=False)
export_as_float16(
    model, (torch.randn(1, 3, 224, 224),), {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
)
