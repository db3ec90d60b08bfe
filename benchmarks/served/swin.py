"""torchvision's Swin-T, whose window is 7, with random weights."""

import torch
from torchvision.models import swin_t

torch.manual_seed(0)
torch.onnx.export(
    swin_t().eval(), (torch.randn(1, 3, 224, 224),), "swin.onnx", dynamo=False, opset_version=17,
    input_names=["image"], output_names=["logits"],
    dynamic_axes={"image": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}},
)  # fmt: skip
