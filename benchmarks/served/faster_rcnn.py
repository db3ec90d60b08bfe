"""torchvision's Faster R-CNN with random weights, exported as torchvision's documentation does."""

import torch
from calibration import calibrated
from torchvision.models.detection import fasterrcnn_resnet50_fpn

torch.manual_seed(0)
model = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None).eval()
calibrated(model.backbone, 224)
torch.onnx.export(
    model, ([torch.rand(3, 300, 400)],), "faster_rcnn.onnx", dynamo=False, opset_version=11,
    input_names=["image"], output_names=["boxes", "labels", "scores"],
    dynamic_axes={"image": {1: "height", 2: "width"}, "boxes": {0: "n"}, "labels": {0: "n"}, "scores": {0: "n"}},
)  # fmt: skip
